//! A saved model on a table, a piece at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use ndarray::{Array1, Array2, Axis, s};

use super::array::{Array, Labelled, TargetColumn, select};
use super::plan::{Piece, Plan};
use super::recoding::{Reading, Wanted};
use super::table::{Content, Headings, Table, Target, add_targets, open_targets};
use super::text::Libsvm;
use crate::data::{
    Data, Features, Matrix, NameList, Names, OFFSET, Source, WEIGHT, check_lengths, with_values,
};
use crate::error::{Error, Result, list_names};
use crate::memory::Budget;
use crate::model::{Metrics, Model, Tally};
use crate::parallel::pieces;

/// The most unseen levels of a column that are named.
pub(super) const MOST_NAMED: usize = 12;

/// Some rows that a model can take.
pub(super) struct Batch<'a> {
    pub x: Features<'a>,
    /// The targets, as one column, if they were asked for.
    pub y: Matrix<'a>,
    /// For each of the table's rows, whether it is among them. `None` if all are.
    pub usable: Option<&'a [bool]>,
}

impl Batch<'_> {
    /// The table's rows that it stands for.
    pub fn rows(&self) -> usize {
        self.usable.map_or(self.x.rows(), <[_]>::len)
    }

    /// Hands `sink` this many `outputs` for each of those: NaN if it is unusable, and else what `answers`
    /// gives for its place in `x`.
    pub fn answer(
        &self,
        outputs: usize,
        sink: &mut dyn FnMut(&[f64]) -> Result<()>,
        mut answers: impl FnMut(Range<usize>) -> Result<Array2<f64>>,
    ) -> Result<()> {
        let mut done = 0;
        for rows in pieces(0..self.rows(), ((1 << 20) / outputs).max(1)) {
            let usable = self.usable.map(|usable| &usable[rows.clone()]);
            let own = done..done
                + usable.map_or(rows.len(), |usable| usable.iter().filter(|&&is| is).count());
            let mut values = answers(own.clone())
                .map_err(|error| error.after(done))?
                .into_raw_vec_and_offset()
                .0;
            if let Some(usable) = usable {
                let (mut known, places) = (
                    values.into_iter(),
                    usable.iter().flat_map(|&is| std::iter::repeat_n(is, outputs)),
                );
                values = places
                    .map(|is| if is { known.next().unwrap_or(f64::NAN) } else { f64::NAN })
                    .collect();
            }
            sink(&values)?;
            done = own.end;
        }
        Ok(())
    }
}

pub(super) type Visit<'a> = dyn FnMut(Batch<'_>) -> Result<()> + 'a;

impl Table {
    /// Hands `sink` the model's [`hypotheses`](Model::hypotheses), row after row and in bounded memory.
    /// They are NaN for a row with a gap that the model cannot fill. The model's inputs and its offset
    /// are found by name, and other columns may hold anything.
    ///
    /// # Errors
    /// If a column is missing, a cell does not suit its column, or `sink` fails.
    pub fn predict(
        self,
        model: &Model,
        warnings: &mut Vec<String>,
        sink: &mut dyn FnMut(&[f64]) -> Result<()>,
    ) -> Result<()> {
        let (outputs, extras) = (model.intercepts().len(), Vec::from_iter(model.offset()));
        let mut unfired = 0;
        self.visit(model.into(), None, &extras, warnings, &mut |batch| {
            let (x, offsets) = split_off(&batch.x, extras.len());
            batch.answer(outputs, sink, |own| {
                let offsets = offsets.first().map(|offsets| offsets.slice(s![own.clone()]).into());
                let (z, rows) = model.hypotheses_with_gaps(&x.slice(own), offsets)?;
                unfired += rows.len();
                Ok(z)
            })
        })?;
        warnings.extend(unfired_warning(model, unfired, "have no prediction"));
        Ok(())
    }

    /// Measures the model on the rows that have a target, in bounded memory, and counts those rows. They
    /// are weighted if the table has the model's column of weights.
    ///
    /// # Errors
    /// If a column is missing, a cell does not suit its column, or a target is not a class.
    pub fn score(
        self,
        model: &Model,
        target: Target<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<(Metrics, usize)> {
        let (mut total, path) = (None::<Tally>, self.columns.path.clone());
        let weights = model.weights().filter(|name| self.columns.find(name).is_ok());
        warnings.extend(model.weights().filter(|_| weights.is_none()).map(|name| {
            format!("there is no column {name}, the model's weights, so every row counts once")
        }));
        let names = Names {
            weights: weights.map(Into::into),
            offset: model.offset.clone(),
            ..Names::new(model.inputs().clone(), model.target())
        };
        let (labels, extras): (Vec<_>, Vec<_>) = [(OFFSET, model.offset()), (WEIGHT, weights)]
            .into_iter()
            .filter_map(|(label, name)| Some((label, name?)))
            .unzip();
        let mut unfired = 0;
        self.visit(
            model.into(),
            Some(target),
            &extras,
            warnings,
            &mut |Batch { x, y, .. }| {
                let (x, columns) = split_off(&x, extras.len());
                unfired += model.rule_features().map_or(0, |rules| rules.unfired(&x).len());
                let mut data = Data { x, y, names: names.clone() };
                for (&label, values) in labels.iter().zip(columns) {
                    data = data.with_column(label, &values.insert_axis(Axis(1)).into())?;
                }
                if data.rows() > 0 {
                    let tally = model.tally(&data, model.default_hypothesis())?;
                    total = Some(
                        total.take().into_iter().fold(tally, |tally, total| total.merge(tally)),
                    );
                }
                Ok(())
            },
        )?;
        warnings.extend(unfired_warning(model, unfired, "were left out"));
        let total = total.ok_or_else(|| {
            Error::file(path, "it has no row without a gap; scoring needs at least one")
        })?;
        let rows = total.targets.count;
        Ok((model.metrics(total)?, rows))
    }

    /// Calls `visit` with the `wanted` inputs and then the `extras`, and with targets if a `target` is given.
    pub(super) fn visit(
        self,
        wanted: Wanted<'_>,
        target: Option<Target<'_>>,
        extras: &[&str],
        warnings: &mut Vec<String>,
        visit: &mut Visit<'_>,
    ) -> Result<()> {
        let (Self { columns, content, index_base, budget }, mut done) = (self, 0);
        // An error names its row among the table's.
        let visit = &mut |batch: Batch<'_>| {
            let (usable, before) = (batch.usable, done);
            done += batch.rows();
            visit(batch).map_err(|error| {
                let places: Vec<usize> = usable
                    .into_iter()
                    .flatten()
                    .enumerate()
                    .filter_map(|(place, &is)| is.then_some(place))
                    .collect();
                error.renumbered(|row| before + places.get(row).copied().unwrap_or(row))
            })
        };
        if let Content::Libsvm(file) = content {
            if !matches!(target, None | Some(Target::Usual)) {
                return Err(columns
                    .error("it is a LIBSVM file, whose label is the target; leave out --target"));
            }
            if let Some(name) = extras.first() {
                return Err(columns.error(format!(
                    "it is a LIBSVM file, and so lacks the model's offset, {name}; give a table"
                )));
            }
            return visit_sparse(
                file,
                wanted.inputs,
                index_base,
                target.is_some(),
                warnings,
                visit,
            );
        }
        let (own, apart) = match target {
            None => (None, None),
            Some(Target::File(path)) => (None, Some(open_targets(path)?)),
            Some(Target::Column(name)) => (Some(columns.find(name)?), None),
            Some(Target::Usual) => match columns.find(wanted.target) {
                Err(_) if !columns.has_header => (Some(columns.names.len() - 1), None),
                found => (Some(found?), None),
            },
        };
        let inputs =
            [find_inputs(&columns, wanted.inputs, own, warnings)?, columns.find_all(extras)?]
                .concat();
        match content {
            Content::Npy(array)
                if wanted
                    .encodings
                    .iter()
                    .flat_map(|all| all.values())
                    .all(|encoding| encoding.levels().is_none()) =>
            {
                visit_array(array, inputs, own, apart, budget, visit)
            }
            content => {
                let mut reading = Reading::new(&columns, wanted, extras, target.is_some());
                let mut plan = reading.plan(&inputs, own);
                let mut sink = |plan: &mut Plan, piece: &mut Piece| {
                    apart
                        .iter()
                        .try_for_each(|targets| add_targets(piece, targets, reading.rows))?;
                    reading.add(plan, piece, visit)
                };
                content.read(&mut plan, &mut sink, warnings)?;
                apart.iter().try_for_each(|targets| check_lengths(reading.rows, targets.rows))?;
                warnings.extend(reading.warnings(&plan));
                Ok(())
            }
        }
    }
}

/// For this `count` of rows that fire no rule, which meet their `fate` if there is no default.
fn unfired_warning(model: &Model, count: usize, fate: &str) -> Option<String> {
    let default = model.default_hypothesis();
    let fate = if default.is_nan() { fate.into() } else { format!("get the default, {default}") };
    (count > 0).then(|| {
        format!("no rule fires in {count} rows, which {fate}; give it wider terms, or more rules")
    })
}

/// The `inputs`, apart from the `target` column. A table with no header, and just the right
/// number of columns, is taken in order.
fn find_inputs(
    table: &Headings,
    inputs: &NameList,
    target: Option<usize>,
    warnings: &mut Vec<String>,
) -> Result<Vec<usize>> {
    let others: Vec<usize> =
        (0..table.names.len()).filter(|&column| Some(column) != target).collect();
    // The usual case needs no look-up, which for a wide model would outlast its predictions.
    if !table.has_header
        && others
            .get(..inputs.len())
            .is_some_and(|own| inputs.each().eq(own.iter().map(|&column| table.names.name(column))))
    {
        return Ok(others[..inputs.len()].to_vec());
    }
    let by_name = table.find_all(inputs.each()).and_then(|columns| {
        match target.filter(|target| columns.contains(target)) {
            Some(target) => Err(table.both_feature_and_target(target)),
            None => Ok(columns),
        }
    });
    if by_name.is_ok() || table.has_header || others.len() != inputs.len() {
        return by_name;
    }
    warnings.push(format!(
        "the data has no header, so its columns were taken as {}",
        list_names(inputs.each())
    ));
    Ok(others)
}

/// `x` without its last `count` columns, which are dense, and those.
fn split_off<'a>(x: &'a Features<'_>, count: usize) -> (Features<'a>, Vec<Array1<f64>>) {
    let (mut rest, first) = (x.view(), x.dense.columns() - count);
    with_values!(&mut rest.dense, values => values.slice_axis_inplace(Axis(1), (..first).into()));
    (
        rest,
        (first..first + count)
            .map(|column| (0..x.rows()).map(|row| x.dense.get(row, column)).collect())
            .collect(),
    )
}

fn visit_array(
    array: Array,
    inputs: Vec<usize>,
    own: Option<usize>,
    apart: Option<Array>,
    budget: Budget,
    visit: &mut Visit<'_>,
) -> Result<()> {
    apart.iter().try_for_each(|targets| check_lengths(array.rows, targets.rows))?;
    let all = pieces(0..array.rows, array.piece_rows(budget));
    let Some(target) = apart.map(TargetColumn::Apart).or(own.map(TargetColumn::Own)) else {
        return all.into_iter().try_for_each(|rows| {
            let x = select(array.read(rows)?, &inputs).into();
            let visited = visit(Batch { x, y: Array2::<f64>::zeros((0, 1)).into(), usable: None });
            array.check_unchanged().and(visited)
        });
    };
    let source = Labelled {
        array,
        features: inputs,
        target,
        extras: Vec::new(),
        names: Names::numbered(0),
        left_out: Vec::new(),
    };
    all.into_iter().try_for_each(|rows| {
        let Data { x, y, .. } = source.read(rows)?;
        let visited = visit(Batch { x, y, usable: None });
        source.check_unchanged().and(visited)
    })
}

fn visit_sparse(
    file: Libsvm,
    inputs: &NameList,
    base: Option<usize>,
    labelled: bool,
    warnings: &mut Vec<String>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let mut beyond = BTreeSet::new();
    let base = base.or(inputs.index_base()).unwrap_or(1);
    if inputs.index_base().is_none() {
        warnings.push(format!(
            "the indices from {base} on were taken as {}",
            list_names(inputs.each())
        ));
    }
    file.read(base, labelled, &mut |rows, _| {
        let x = rows.to_matrix(inputs.len(), |index| {
            let column =
                Some(index - base as u32).filter(|&column| (column as usize) < inputs.len());
            if column.is_none() && beyond.len() < MOST_NAMED {
                beyond.insert(index);
            }
            column
        });
        visit(Batch {
            x: x.into(),
            y: Array1::from(std::mem::take(&mut rows.labels)).insert_axis(Axis(1)).into(),
            usable: None,
        })
    })?;
    let (last, seen) = (base + inputs.len() - 1, list_names(beyond.iter().map(u32::to_string)));
    warnings.extend((!beyond.is_empty()).then(|| {
        format!("indices past the model's last, {last}, count for nothing, such as {seen}")
    }));
    Ok(())
}

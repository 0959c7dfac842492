//! From a table to rows to train on: the choice of columns.

use std::collections::HashSet;

use super::array::{Labelled, TargetColumn};
use super::collect::{Collector, Missing};
use super::plan::{Column, Plan, Role};
use super::table::{Content, Headings, Table, Target, add_targets, open_targets};
use crate::data::{
    Encoding, MAX_COLUMNS, Names, OFFSET, Source, WEIGHT, check_lengths, check_shape,
};
use crate::error::Result;
use crate::features::Combination;

/// Which columns to train on.
#[derive(Clone, Copy, Default)]
pub struct Columns<'a> {
    /// The target.
    pub target: Target<'a>,
    /// The column of the rows' weights.
    pub weights: Option<&'a str>,
    /// The column of their offsets.
    pub offset: Option<&'a str>,
    /// The features. If empty, every other column.
    pub features: &'a [String],
    /// Columns to leave out.
    pub ignore: &'a [String],
    /// Columns that are categories, whatever their cells look like.
    pub categorical: &'a [String],
    /// Formulas for [`combine`](crate::Trainer::combine). Their columns are read even if left out.
    pub combine: &'a [String],
    /// What becomes of gaps.
    pub missing: Missing,
}

impl Table {
    /// Features and targets to train on. An NPY file is used where it lies, and any other is parsed
    /// once. Anything worth a warning is added to `warnings`.
    ///
    /// # Errors
    /// If a column is missing, a cell does not suit its column, or no row is left.
    pub fn training_data(
        self,
        choice: Columns<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Box<dyn Source>> {
        let Self { columns, content, index_base, budget } = self;
        if let Content::Libsvm(file) = content {
            if !matches!(choice.target, Target::Usual)
                || choice.features.len() + choice.ignore.len() + choice.categorical.len() > 0
                || choice.weights.or(choice.offset).is_some()
            {
                return Err(columns.error("it is a LIBSVM file, whose label is the target and whose indices are the features; leave out --target, --features, --ignore, --categorical, --weights and --offset"));
            }
            return Ok(Box::new(file.load(index_base, budget)?));
        }
        let named = [(WEIGHT, choice.weights), (OFFSET, choice.offset)].into_iter();
        let extras = named
            .filter_map(|(label, name)| Some(columns.find(name?).map(|column| (label, column))))
            .collect::<Result<Vec<_>>>()?;
        let ignored: HashSet<usize> = columns.find_all(choice.ignore)?.into_iter().collect();
        let labels: Vec<usize> = extras.iter().map(|&(_, column)| column).collect();
        let (target, targets, target_name) = match choice.target {
            Target::File(path) => (
                None,
                Some(open_targets(path)?),
                path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            ),
            Target::Column(name) => columns
                .find(name)
                .map(|column| (Some(column), None, columns.names[column].clone()))?,
            Target::Usual => {
                let is_usual = |&column: &usize| {
                    !ignored.contains(&column)
                        && !labels.contains(&column)
                        && !is_row_label(&columns, column)
                };
                let last = (0..columns.names.len()).rfind(is_usual).ok_or_else(|| {
                    columns.error("every column is ignored; keep a feature and the target")
                })?;
                (Some(last), None, columns.names[last].clone())
            }
        };
        if target.is_some_and(|target| labels.contains(&target)) {
            return Err(columns.error(format!("{target_name} is both the target and the weights or the offset; choose another --target")));
        }
        let (features, auxiliary) =
            choose_features(&columns, choice, target, &ignored, &labels, warnings)?;
        if features.is_empty() {
            let remedy =
                if ignored.is_empty() { "check the cells' --delimiter" } else { "--ignore fewer" };
            return Err(columns.error(format!(
                "there is no column besides the target {target_name:?}; a fit needs a feature too, so {remedy}"
            )));
        }
        check_shape(1, features.len(), MAX_COLUMNS)?;
        // A model finds its columns by name, so each needs one of its own.
        let mut seen = HashSet::new();
        if let Some(name) = features
            .iter()
            .chain(&target)
            .filter(|_| columns.has_header)
            .map(|&column| &columns.names[column])
            .find(|&name| !seen.insert(name))
        {
            return Err(columns.repeated(name));
        }
        let mut categorical: HashSet<usize> =
            columns.find_all(choice.categorical)?.into_iter().collect();
        categorical.extend(
            features.iter().filter(|&&column| columns.categories.contains(&columns.names[column])),
        );

        let name_of = |wanted: usize| {
            extras
                .iter()
                .find(|(label, _)| *label == wanted)
                .map(|&(_, column)| columns.names[column].clone())
        };
        let (weights, offset) = (name_of(WEIGHT), name_of(OFFSET));
        match content {
            Content::Npy(array) if categorical.is_empty() => {
                targets.iter().try_for_each(|targets| check_lengths(array.rows, targets.rows))?;
                let names = Names {
                    auxiliary,
                    weights,
                    offset,
                    ..Names::new(features.iter().map(|&column| &columns.names[column]), target_name)
                };
                let target = targets
                    .map_or(TargetColumn::Own(target.unwrap_or_default()), TargetColumn::Apart);
                Ok(Box::new(Labelled {
                    array,
                    features,
                    target,
                    extras,
                    names,
                    left_out: Vec::new(),
                }))
            }
            content => {
                let has_widened_columns =
                    features.iter().any(|&index| content.is_single_precision(index));
                let column = |index: Option<usize>, name: &str, usual: Role| {
                    let is_category = index.is_some_and(|index| categorical.contains(&index));
                    Column::new(
                        index,
                        name,
                        if is_category {
                            Role::Fixed(Some(Encoding::Category { levels: Vec::new(), fill: None }))
                        } else {
                            usual
                        },
                    )
                };
                let features = features
                    .iter()
                    .map(|&index| column(Some(index), &columns.names[index], Role::Feature));
                let mut plan = Plan {
                    columns: features
                        .chain(labels.iter().map(|&index| {
                            Column::new(Some(index), &columns.names[index], Role::Fixed(None))
                        }))
                        .chain([column(target, &target_name, Role::Target)])
                        .collect(),
                    keeps_every_row: false,
                };
                let mut collector = Collector::new(
                    &columns,
                    plan.columns.len(),
                    extras.iter().map(|&(label, _)| label).collect(),
                    budget,
                )?;
                let mut sink = |plan: &mut Plan, piece: &mut _| {
                    targets
                        .iter()
                        .try_for_each(|targets| add_targets(piece, targets, collector.rows))?;
                    collector.add(plan, piece)
                };
                content.read(&mut plan, &mut sink, warnings)?;
                targets
                    .iter()
                    .try_for_each(|targets| check_lengths(collector.rows, targets.rows))?;
                let labelled = collector.finish(&plan, auxiliary, choice.missing, warnings)?;
                Ok(Box::new(Labelled {
                    names: Names { weights, offset, has_widened_columns, ..labelled.names },
                    ..labelled
                }))
            }
        }
    }
}

/// Whether a column is the index that pandas or R has written.
fn is_row_label(columns: &Headings, column: usize) -> bool {
    let name = columns.names.name(column);
    (column == 0 && ["", "Unnamed: 0"].contains(&&*name))
        || columns.labels.iter().any(|label| *label == name)
}

/// The feature columns, and how many of them at the end only serve combinations. The
/// weights and the offset, in `extras`, are features too only where they are named as such.
fn choose_features(
    columns: &Headings,
    choice: Columns<'_>,
    target: Option<usize>,
    ignored: &HashSet<usize>,
    extras: &[usize],
    warnings: &mut Vec<String>,
) -> Result<(Vec<usize>, usize)> {
    let mut features = columns.find_all(choice.features)?;
    if let Some(target) = target.filter(|target| features.contains(target)) {
        return Err(columns.both_feature_and_target(target));
    }
    if features.is_empty() {
        let others = (0..columns.names.len()).filter(|&column| {
            Some(column) != target && !ignored.contains(&column) && !extras.contains(&column)
        });
        let labels: Vec<usize>;
        (labels, features) = others.partition(|&column| is_row_label(columns, column));
        warnings.extend(labels.iter().map(|column| {
            format!(
                "column {} was taken for row labels and left out, as it is an index or has no name; --features keeps it",
                column + 1
            )
        }));
    }
    features.retain(|column| !ignored.contains(column));
    let own = features.len();
    for formula in choice.combine {
        for (column, _) in Combination::parse(formula, &columns.names)?.factors {
            if Some(column) == target {
                return Err(columns.error(format!(
                    "the combination {formula:?} uses the target; choose another --target"
                )));
            }
            if !features.contains(&column) {
                features.push(column);
            }
        }
    }
    let auxiliary = features.len() - own;
    Ok((features, auxiliary))
}

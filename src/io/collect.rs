//! Keeps a table's pieces for training, and settles at the end what only the whole can tell: the
//! levels, the columns to leave out, the order of dates and the fate of gaps.

use std::collections::BTreeMap;

use super::array::{Array, Labelled, TargetColumn};
use super::cell::date::{DateOrder, swap_day_and_month};
use super::cell::{DateClues, Kind};
use super::levels::{Levels, MOST_LEVEL_BYTES, MOST_LEVELS, look_alikes};
use super::plan::{Column, Piece, Plan, Role};
use super::store::Filling;
use super::table::Headings;
use crate::data::{Encoding, Names, WEIGHT};
use crate::error::{Result, list_names};
use crate::loss::MAX_CLASSES;
use crate::memory::Budget;

/// The level that `Missing::Mean` gives a gap in a category.
const GAP_LEVEL: &str = "(missing)";

/// What becomes of a gap in a feature. A row with a gap in its target is always left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Missing {
    /// Leave the row out
    #[default]
    Drop,
    /// Fill it with the column's mean, or a category's with a level of its own. The model keeps the value
    Mean,
}

pub(super) struct Collector<'a> {
    table: &'a Headings,
    values: Filling,
    pub rows: usize,
    /// Whether any row has a gap, or the weight 0.
    has_gaps: bool,
    /// The labels whose columns stand just before the target's.
    extras: Vec<usize>,
    /// For each column. The last is the target.
    levels: Vec<Levels>,
    dates: Vec<DateClues>,
    /// The first rows, whose words such as `None` were kept as levels but turned out to be gaps.
    late_starts: Vec<usize>,
}

/// A column that stays, and how its values still change.
struct Kept<'a> {
    slot: usize,
    column: &'a Column,
    month_first: bool,
    /// The final index of each level.
    places: Vec<f64>,
    gaps: usize,
    /// The weighted sum, the weight and the count of its values in the rows that stay.
    sum: f64,
    weight: f64,
    count: usize,
    fill: Option<f64>,
}

impl Kept<'_> {
    #[inline]
    fn value(&self, row: &[f64]) -> f64 {
        match row[self.slot] {
            gap if gap.is_nan() => self.fill.unwrap_or(gap),
            date if self.month_first => swap_day_and_month(date),
            value => self.places.get(value as usize).copied().unwrap_or(value),
        }
    }
}

impl<'a> Collector<'a> {
    pub fn new(
        table: &'a Headings,
        width: usize,
        extras: Vec<usize>,
        budget: Budget,
    ) -> Result<Self> {
        let levels = (0..width).map(|_| Levels::default()).collect();
        Ok(Self {
            table,
            values: Filling::new(budget, 1)?,
            rows: 0,
            has_gaps: false,
            extras,
            levels,
            dates: vec![DateClues::default(); width],
            late_starts: vec![0; width],
        })
    }

    pub fn add(&mut self, plan: &mut Plan, piece: &mut Piece) -> Result<()> {
        for (slot, (column, levels)) in plan.columns.iter_mut().zip(&mut self.levels).enumerate() {
            if matches!(column.kind, Kind::Text | Kind::Unknown) {
                piece.recode(slot, |level, count| levels.add(level, count) as f64);
            } else if column.kind != Kind::Unused {
                if let Err(problem) = column.add_styles(&mut piece.seen[slot]) {
                    return Err(self.table.error(format!("column {} {problem}", column.name)));
                }
                piece.blank_levels(slot);
                if !levels.counts.is_empty() {
                    (self.late_starts[slot], *levels) = (self.rows, Levels::default());
                }
                self.dates[slot].merge(std::mem::take(&mut piece.seen[slot].dates));
            }
            if levels.are_too_many() {
                if !(matches!(column.role, Role::Feature) && levels.are_nearly_all_distinct()) {
                    return Err(self.table.error(format!(
                        "column {} has more levels than the limit of {MOST_LEVELS}, or of {} MiB for their names; leave it out with --ignore, or merge its rare levels",
                        column.name,
                        MOST_LEVEL_BYTES >> 20
                    )));
                }
                (column.kind, *levels) = (Kind::Unused, Levels::default());
            }
        }
        let is_absent =
            self.weight_slot().is_some_and(|slot| piece.column(slot).any(|weight| *weight == 0.0));
        (self.rows, self.has_gaps) =
            (self.rows + piece.rows(), self.has_gaps || piece.has_gaps || is_absent);
        self.values.push(&piece.values, piece.progress)
    }

    fn blank_late_starts(&mut self) -> Result<()> {
        if self.late_starts.iter().all(|&rows| rows == 0) {
            return Ok(());
        }
        let (width, mut rows) = (self.late_starts.len(), 0..);
        self.has_gaps = true;
        self.values.rewrite(width, |block: &mut [f64]| {
            for (values, row) in block.chunks_mut(width).zip(&mut rows) {
                let early =
                    values.iter_mut().zip(&self.late_starts).filter(|(_, start)| row < **start);
                early.for_each(|(value, _)| *value = f64::NAN);
            }
            block.len()
        })
    }

    fn weight_slot(&self) -> Option<usize> {
        self.extras
            .iter()
            .position(|&label| label == WEIGHT)
            .map(|place| self.levels.len() - 1 - self.extras.len() + place)
    }

    /// The rows to train on. The last `auxiliary` features only serve combinations.
    pub fn finish(
        mut self,
        plan: &Plan,
        auxiliary: usize,
        missing: Missing,
        warnings: &mut Vec<String>,
    ) -> Result<Labelled> {
        if self.rows == 0 {
            return Err(self
                .table
                .error("it has a header but no rows; a table needs at least one"));
        }
        self.blank_late_starts()?;
        let (width, mut kept) =
            (plan.columns.len(), self.columns_to_keep(plan, auxiliary, warnings)?);
        let (target, features, weights) =
            (kept.len() - 1, kept.len() - 1 - self.extras.len(), self.weight_slot());
        // The columns in which a gap costs the row.
        let needed: Vec<usize> = kept[if missing == Missing::Mean { features } else { 0 }..]
            .iter()
            .map(|column| column.slot)
            .collect();
        // A row of weight 0 is no row, so it lends no level either.
        let stays = |row: &&[f64]| {
            weights.is_none_or(|slot| row[slot] != 0.0)
                && needed.iter().all(|&slot| !row[slot].is_nan())
        };
        if self.has_gaps || missing == Missing::Mean {
            let rows = self.count(&mut kept, width, stays)?;
            self.report_gaps(kept.split_at(features), rows, missing, warnings)?;
        }

        let mut encodings = BTreeMap::new();
        for (index, column) in kept.iter_mut().enumerate() {
            let encoding =
                self.settle(column, missing == Missing::Mean && index < features, warnings);
            // A label keeps its unit, unless it is a feature too, whose encoding then stands.
            let encoding = encoding.filter(|_| !encodings.contains_key(&column.column.name));
            encodings.extend(encoding.map(|encoding| (column.column.name.clone(), encoding)));
        }
        let mut names = Names::new(
            kept[..features].iter().map(|kept| &kept.column.name),
            &kept[target].column.name,
        );
        if let Some(levels) = encodings.get(&names.target).and_then(Encoding::levels) {
            names.classes = self.classes(kept[target].column, levels)?;
            encodings.remove(&names.target);
        }
        (names.auxiliary, names.encodings) = (auxiliary, encodings.into());

        let mut left_out = Vec::new();
        if self.has_gaps
            || kept.len() < width
            || kept.iter().any(|column| column.month_first || !column.places.is_empty())
        {
            let (mut own, mut stayed) = (vec![0.0; width], 0);
            self.values.rewrite(width, |block: &mut [f64]| {
                let mut filled = 0;
                for start in (0..block.len()).step_by(width) {
                    own.copy_from_slice(&block[start..start + width]);
                    if !self.has_gaps || stays(&&own[..]) {
                        block[filled..]
                            .iter_mut()
                            .zip(&kept)
                            .for_each(|(out, column)| *out = column.value(&own));
                        (filled, stayed) = (filled + kept.len(), stayed + 1);
                    } else {
                        left_out.push(stayed);
                    }
                }
                filled
            })?;
        }
        Ok(Labelled {
            array: Array::of_rows(self.values.finish(), kept.len()),
            features: (0..features).collect(),
            extras: self.extras.into_iter().zip(features..).collect(),
            left_out,
            target: TargetColumn::Own(target),
            names,
        })
    }

    /// The features that can be used, and then the target.
    fn columns_to_keep<'p>(
        &self,
        plan: &'p Plan,
        auxiliary: usize,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Kept<'p>>> {
        let (mut kept, mut empty, mut distinct) = (Vec::new(), Vec::new(), Vec::new());
        for (slot, (column, levels)) in plan.columns.iter().zip(&self.levels).enumerate() {
            let refuse =
                |problem: String| self.table.error(format!("column {} {problem}", column.name));
            let is_guessed = matches!(column.role, Role::Feature);
            if let Some(word) = levels.word_among_numbers().filter(|_| {
                is_guessed || (matches!(column.role, Role::Target) && levels.counts.len() > 2)
            }) {
                return Err(refuse(format!(
                    "holds numbers, and {word:?} in its first rows; correct that, leave the column out with --ignore, or name it in --categorical"
                )));
            }
            let is_optional = slot + 1 + auxiliary + self.extras.len() < plan.columns.len();
            match column.kind {
                Kind::Unknown if is_optional => empty.push(&column.name),
                Kind::Text if is_optional && levels.counts.is_empty() => empty.push(&column.name),
                Kind::Unused if is_optional => distinct.push(&column.name),
                Kind::Text if is_optional && is_guessed && levels.are_nearly_all_distinct() => {
                    distinct.push(&column.name)
                }
                Kind::Unknown => {
                    return Err(refuse(
                        "has no values; fill it in, or choose another --target".into(),
                    ));
                }
                Kind::Unused if column.index.is_some() => {
                    return Err(refuse("holds text; combine columns of numbers".into()));
                }
                _ => {
                    let month_first = self.dates[slot].have_month_first().map_err(refuse)?;
                    kept.push(Kept {
                        slot,
                        column,
                        month_first,
                        places: Vec::new(),
                        gaps: 0,
                        sum: 0.0,
                        weight: 0.0,
                        count: 0,
                        fill: None,
                    });
                }
            }
        }
        let reasons = [
            (empty, "columns with no values were left out", ""),
            (
                distinct,
                "text columns with another value in nearly every row were left out",
                "; --categorical keeps one",
            ),
        ];
        let told = reasons.into_iter().filter(|(names, ..)| !names.is_empty());
        let told: Vec<String> = told
            .map(|(names, reason, remedy)| format!("{reason}: {}{remedy}", list_names(names)))
            .collect();
        if kept.len() == 1 + self.extras.len() {
            return Err(self
                .table
                .error(format!("no feature is left, since {}", told.join(", and "))));
        }
        warnings.extend(told);
        Ok(kept)
    }

    /// Counts the gaps, and sums each column and counts its levels over the rows that stay. Returns
    /// the number of those, and of the rows whose weight is not 0.
    fn count(
        &mut self,
        kept: &mut [Kept<'_>],
        width: usize,
        stays: impl Fn(&&[f64]) -> bool,
    ) -> Result<[usize; 2]> {
        self.levels
            .iter_mut()
            .flat_map(|levels| levels.counts.values_mut())
            .for_each(|count| *count = 0);
        let (mut rows, mut present, weights) = (0, 0, self.weight_slot());
        self.values.scan(width, |block: &[f64]| {
            for row in block.chunks(width).filter(|row| weights.is_none_or(|slot| row[slot] != 0.0))
            {
                let (stays, weight) = (stays(&row), weights.map_or(1.0, |slot| row[slot].abs()));
                (rows, present) = (rows + usize::from(stays), present + 1);
                for column in &mut *kept {
                    match column.value(row) {
                        gap if gap.is_nan() => column.gaps += 1,
                        value if stays => {
                            (column.sum, column.weight, column.count) = (
                                column.sum + weight * value,
                                column.weight + weight,
                                column.count + 1,
                            );
                            if column.column.kind == Kind::Text {
                                self.levels[column.slot].counts[value as usize] += 1;
                            }
                        }
                        _ => {}
                    }
                }
            }
        })?;
        for column in
            kept.iter_mut().filter(|column| column.column.kind == Kind::Text && column.count < rows)
        {
            column.fill = Some(self.levels[column.slot].add(GAP_LEVEL, rows - column.count) as f64);
        }
        Ok([rows, present])
    }

    fn report_gaps(
        &self,
        (features, target): (&[Kept<'_>], &[Kept<'_>]),
        [rows, present]: [usize; 2],
        missing: Missing,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        let by_column = |columns: &[&[Kept<'_>]]| {
            let mut columns: Vec<_> =
                columns.iter().copied().flatten().filter(|column| column.gaps > 0).collect();
            columns.sort_by_key(|column| std::cmp::Reverse(column.gaps));
            list_names(
                columns.iter().map(|column| format!("{} in {}", column.gaps, column.column.name)),
            )
        };
        if present == 0 {
            return Err(self.table.error("every row has the weight 0; give some a weight above 0"));
        }
        let (in_features, lost) = (by_column(&[features]), present - rows);
        let (costly, remedy) = match missing {
            Missing::Drop if !in_features.is_empty() => (
                by_column(&[features, target]),
                "; --missing mean fills those in features, and --ignore leaves a column out",
            ),
            _ => (by_column(&[target]), ""),
        };
        if rows == 0 {
            return Err(self.table.error(format!("every row has a gap ({costly}){remedy}")));
        }
        warnings.extend((lost > 0).then(|| {
            format!("{lost} of {} rows were left out for their gaps ({costly}){remedy}", self.rows)
        }));
        warnings.extend(
            (missing == Missing::Mean && !in_features.is_empty())
                .then(|| format!("gaps were filled ({in_features})")),
        );
        Ok(())
    }

    /// Fixes how a column's values change, and returns what a model must know of it, if anything.
    fn settle(
        &self,
        kept: &mut Kept<'_>,
        fills: bool,
        warnings: &mut Vec<String>,
    ) -> Option<Encoding> {
        if kept.column.kind == Kind::Text {
            let levels;
            (levels, kept.places) = self.levels[kept.slot].sorted();
            kept.fill = kept.fill.map(|index| kept.places[index as usize]);
            warnings.extend(look_alikes(&levels).map(|[one, other]| {
                format!("column {} has both {one:?} and {other:?}, which were kept apart; if they are the same, spell them alike", kept.column.name)
            }));
            return Some(Encoding::Category { levels, fill: kept.fill });
        }
        kept.fill = fills.then(|| kept.sum / kept.weight.max(f64::MIN_POSITIVE));
        match (&kept.column.kind, kept.fill) {
            (Kind::Boolean, fill) => Some(Encoding::Boolean { fill }),
            (Kind::Date(order), fill) => Some(Encoding::Date {
                month_first: order
                    .or(self.dates[kept.slot].order())
                    .map(|order| order == DateOrder::MonthFirst),
                fill,
            }),
            (Kind::Number(_, unit), fill) => {
                let decimal_comma = kept.column.has_decimal_comma();
                (unit.is_some() || decimal_comma || fills).then(|| Encoding::Number {
                    unit: unit.clone(),
                    decimal_comma,
                    fill,
                })
            }
            _ => None,
        }
    }

    fn classes(&self, target: &Column, levels: &[String]) -> Result<Vec<String>> {
        let (name, count, is_guessed) =
            (&target.name, levels.len(), matches!(target.role, Role::Target));
        let labels = || list_names(levels.iter().map(|level| format!("{level:?}")));
        Err(self.table.error(match (levels, look_alikes(levels)) {
            ([only], _) => format!("the target {name} is {only:?} in every row; add rows of another class, or choose another --target"),
            _ if count > MAX_CLASSES => format!("the target {name} has {count} labels ({}), and the most classes are {MAX_CLASSES}; merge rare ones, or choose another --target", labels()),
            (_, Some([one, other])) if is_guessed && count > 2 => {
                format!("the target {name} has both {one:?} and {other:?}; spell them alike, or name it in --categorical to keep them apart")
            }
            _ => return Ok(levels.to_vec()),
        }))
    }
}

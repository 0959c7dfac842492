//! A table's cells as the numbers that a model, or a system of rules, takes.

use std::collections::{BTreeSet, HashMap};

use foldhash::fast::RandomState;
use ndarray::{Array2, ArrayView2, Axis, s};

use super::applying::{Batch, MOST_NAMED, Visit};
use super::cell::Kind;
use super::plan::{Column, Piece, Plan, Role};
use super::table::Headings;
use crate::data::{Encoding, Encodings, NameList};
use crate::error::{Result, list_names};
use crate::model::{Class, Model};

/// The columns to read, and what their cells mean.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub inputs: &'a NameList,
    /// Without them, a column may be of any kind that is a number.
    pub encodings: Option<&'a Encodings>,
    pub target: &'a str,
    pub classes: &'a [Class],
    /// The remedy for gaps.
    pub for_gaps: &'static str,
}

impl<'a> From<&'a Model> for Wanted<'a> {
    fn from(model: &'a Model) -> Self {
        let for_gaps = "a model that is fitted with --missing mean fills those in features";
        Self {
            inputs: model.inputs(),
            encodings: Some(&model.encodings),
            target: model.target(),
            classes: model.classes(),
            for_gaps,
        }
    }
}

/// The state of the way through a table of cells.
pub(super) struct Reading<'a> {
    table: &'a Headings,
    wanted: Wanted<'a>,
    columns: Vec<Known<'a>>,
    pub rows: usize,
    unusable: usize,
}

/// What is known of a column, and what the table has shown.
#[derive(Default)]
struct Known<'a> {
    encoding: Option<Encoding>,
    is_target: bool,
    /// The value of each level.
    codes: HashMap<&'a str, f64, RandomState>,
    unseen: BTreeSet<String>,
    unseen_rows: usize,
    gaps: usize,
}

impl<'a> Reading<'a> {
    pub fn new(table: &'a Headings, wanted: Wanted<'a>, extras: &[&str], labelled: bool) -> Self {
        let known = |name: &str| {
            let encoding = wanted.encodings.and_then(|encodings| encodings.get(name));
            let levels = encoding.and_then(Encoding::levels).unwrap_or_default();
            Known {
                encoding: encoding.cloned(),
                codes: levels.iter().map(String::as_str).zip((0..).map(f64::from)).collect(),
                ..Known::default()
            }
        };
        let mut columns: Vec<_> = wanted
            .inputs
            .iter()
            .map(String::as_str)
            .chain(extras.iter().copied())
            .map(known)
            .collect();
        if labelled {
            let mut column = Known { is_target: true, ..known(wanted.target) };
            if wanted.classes.iter().any(|class| class.name.parse() != Ok(class.value)) {
                column.encoding = Some(Encoding::Category { levels: Vec::new(), fill: None });
                column.codes =
                    wanted.classes.iter().map(|class| (class.name.as_str(), class.value)).collect();
            }
            columns.push(column);
        }
        Self { table, wanted, columns, rows: 0, unusable: 0 }
    }

    pub fn plan(&self, inputs: &[usize], target: Option<usize>) -> Plan {
        let column = |(index, known): (Option<usize>, &Known<'_>)| {
            let name = index.map_or(self.wanted.target, |index| &self.table.names[index]);
            Column::new(
                index,
                name,
                if self.wanted.encodings.is_some() {
                    Role::Fixed(known.encoding.clone())
                } else {
                    Role::Feature
                },
            )
        };
        let indices = inputs.iter().copied().map(Some).chain([target]);
        Plan {
            columns: indices.zip(&self.columns).map(column).collect(),
            keeps_every_row: self.columns.len() == inputs.len(),
        }
    }

    pub fn add(&mut self, plan: &mut Plan, piece: &mut Piece, visit: &mut Visit<'_>) -> Result<()> {
        let (rows, width, inputs) = (
            piece.rows(),
            piece.width(),
            self.columns.iter().filter(|known| !known.is_target).count(),
        );
        for (slot, (column, known)) in plan.columns.iter_mut().zip(&mut self.columns).enumerate() {
            let styles = column.add_styles(&mut piece.seen[slot]);
            let refuse = |problem| self.table.error(format!("column {} {problem}", column.name));
            styles.map_err(refuse)?;
            // Rows that have been answered cannot wait for a later one to show the order of dates.
            if let Kind::Date(None) = column.kind {
                piece.seen[slot].dates.forms = [false; 3];
                piece.seen[slot].dates.have_month_first().map_err(refuse)?;
            }
            if column.kind == Kind::Text && self.wanted.encodings.is_none() {
                let level = piece.seen[slot].levels.iter().next().map(|(level, _)| level);
                return Err(refuse(format!(
                    "holds text, such as {:?}; give it numbers",
                    level.unwrap_or_default()
                )));
            }
            if column.kind == Kind::Text {
                piece.recode(slot, |level, count| known.code(level, count));
            } else {
                piece.blank_levels(slot);
            }
            if let Some(label) = known.unseen.first().filter(|_| known.is_target) {
                let classes =
                    list_names(self.wanted.classes.iter().map(|class| format!("{:?}", class.name)));
                return Err(refuse(format!(
                    "holds {label:?}, which is not one of the model's classes, {classes}; correct it or remove the row"
                )));
            }
            if piece.has_gaps {
                let fill = known.encoding.as_ref().and_then(Encoding::fill);
                piece.column(slot).filter(|value| value.is_nan()).for_each(|value| match fill {
                    Some(fill) => *value = fill,
                    None => known.gaps += 1,
                });
            }
        }
        let usable: Option<Vec<bool>> = piece.has_gaps.then(|| {
            piece.values.chunks(width).map(|row| !row.iter().any(|value| value.is_nan())).collect()
        });
        let mut values =
            ArrayView2::from_shape((rows, width), &piece.values).expect("rows are whole");
        let kept: Array2<f64>;
        if let Some(usable) = &usable {
            kept =
                values.select(Axis(0), &(0..rows).filter(|&row| usable[row]).collect::<Vec<_>>());
            values = kept.view();
        }
        (self.rows, self.unusable) = (self.rows + rows, self.unusable + rows - values.nrows());
        let y = values.slice(s![.., inputs..]).into();
        visit(Batch { x: values.slice(s![.., ..inputs]).into(), y, usable: usable.as_deref() })
    }

    pub fn warnings(&self, plan: &Plan) -> Vec<String> {
        let columns = || plan.columns.iter().zip(&self.columns);
        let unseen = columns().filter(|(_, known)| known.unseen_rows > 0).map(|(column, known)| {
            let levels = list_names(known.unseen.iter().take(MOST_NAMED).map(|level| format!("{level:?}")));
            let more = if known.unseen.len() > MOST_NAMED { " and more" } else { "" };
            format!("column {} has levels that the model has not seen, in {} rows, and they add nothing to the prediction: {levels}{more}", column.name, known.unseen_rows)
        });
        let gaps = list_names(
            columns()
                .filter(|(_, known)| known.gaps > 0)
                .map(|(column, known)| format!("{} in {}", known.gaps, column.name)),
        );
        let fate = if plan.keeps_every_row { "have no prediction" } else { "were left out" };
        let unusable = format!(
            "{} of {} rows {fate} for their gaps ({gaps}); {}",
            self.unusable, self.rows, self.wanted.for_gaps
        );
        unseen.chain((self.unusable > 0).then_some(unusable)).collect()
    }
}

impl Known<'_> {
    /// The value for a level that occurs `count` times.
    fn code(&mut self, level: &str, count: usize) -> f64 {
        // Programs differ in how they write true and false.
        let is_truth = ["true", "false"].iter().any(|word| level.eq_ignore_ascii_case(word));
        let in_any_case = || {
            self.codes
                .iter()
                .find(|(known, _)| known.eq_ignore_ascii_case(level))
                .map(|(_, code)| code)
        };
        if let Some(&code) = self.codes.get(level).or_else(|| is_truth.then(in_any_case).flatten())
        {
            return code;
        }
        self.unseen_rows += count;
        if self.unseen.len() <= MOST_NAMED {
            self.unseen.insert(level.to_owned());
        }
        self.codes.len() as f64
    }
}

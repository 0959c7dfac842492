//! What to read of a table, and the form in which every format hands it over.

use super::cell::date::DateOrder;
use super::cell::number::Decimal;
use super::cell::{self, Habits, Kind, Mark, Problem, Seen, Styles};
use crate::data::Encoding;
use crate::error::Result;

/// The columns to read, in the order of a piece's rows.
pub(super) struct Plan {
    pub columns: Vec<Column>,
    /// Whether each row of the file needs an answer, so that none may be passed over as empty or
    /// as a row of totals.
    pub keeps_every_row: bool,
}

pub(super) struct Column {
    /// Its place in the file. `None` leaves its values for the sink to fill in.
    pub index: Option<usize>,
    pub name: String,
    pub role: Role,
    pub kind: Kind,
    styles: Styles,
}

/// What decides a column's kind.
pub(super) enum Role {
    /// Its cells.
    Feature,
    /// Its cells, of which two distinct ones are classes whatever they look like.
    Target,
    /// A model, or the user. The cells only show how they are spelled.
    Fixed(Option<Encoding>),
}

impl Column {
    pub fn new(index: Option<usize>, name: &str, role: Role) -> Self {
        let kind = match (&role, index) {
            (_, None) => Kind::Unused,
            (Role::Fixed(Some(Encoding::Category { .. })), _) => Kind::Text,
            _ => Kind::Unknown,
        };
        Self { index, name: name.to_owned(), role, kind, styles: Styles::default() }
    }

    /// Settles the kind by some `cells`, unless they are all gaps.
    pub fn decide(&mut self, cells: &[&[u8]], habits: Habits) {
        let filled = || cells.iter().copied().filter(|cell| !cell::is_gap(cell));
        let Some(first) = filled().next() else { return };
        let are_labels = || {
            let second = filled().find(|cell| *cell != first).unwrap_or(first);
            let is_word = |cell| !cell::is_gap_among_numbers(cell) && !cell::is_number(cell);
            (is_word(first) || is_word(second))
                && filled().all(|cell| cell == first || cell == second)
        };
        self.kind = match &self.role {
            Role::Target if are_labels() => Kind::Text,
            Role::Feature | Role::Target => Kind::of(cells, habits),
            Role::Fixed(None) => Kind::numbers(cells, None, habits),
            Role::Fixed(Some(Encoding::Number { unit, decimal_comma, .. })) => {
                let is_contested =
                    habits.has_commas && cells.iter().any(|cell| cell.contains(&b'.'));
                let mark = match habits.mark {
                    Mark::Known(_) => habits.mark,
                    _ if !decimal_comma => habits.mark,
                    _ if is_contested => Mark::Unknown,
                    _ => Mark::Known(Decimal::Comma),
                };
                Kind::numbers(cells, unit.clone(), Habits { mark, ..habits })
            }
            Role::Fixed(Some(Encoding::Boolean { .. })) => Kind::Boolean,
            Role::Fixed(Some(Encoding::Date { month_first, .. })) => {
                match (Kind::dates(cells, habits), month_first) {
                    (Kind::Date(None), Some(true)) => Kind::Date(Some(DateOrder::MonthFirst)),
                    (Kind::Date(None), Some(false)) => Kind::Date(Some(DateOrder::DayFirst)),
                    (kind, _) => kind,
                }
            }
            Role::Fixed(Some(Encoding::Category { .. })) => Kind::Text,
        };
    }

    /// Takes in the styles of a piece's cells. The error is what to tell of the column.
    pub fn add_styles(&mut self, seen: &mut Seen) -> Result<(), String> {
        for (known, new) in self.styles.0.iter_mut().zip(&mut seen.styles.0) {
            *known = known.take().or(new.take());
        }
        let [Some(one), Some(other)] = &self.styles.0 else { return Ok(()) };
        let rest = match self.kind {
            Kind::Date(_) => "of which one has no date; give every time its date",
            _ => "with different decimal marks; correct one, or name the mark with --decimal",
        };
        Err(format!("holds both {one:?} and {other:?}, {rest}"))
    }

    pub fn has_decimal_comma(&self) -> bool {
        matches!(self.kind, Kind::Number(mark, _) if mark == Mark::Known(Decimal::Comma) || self.styles.0[1].is_some())
    }

    /// What to tell of a `cell` with this `problem`, after its place.
    pub fn complain(&self, cell: &[u8], problem: Problem) -> String {
        let otherwise = match self.role {
            Role::Fixed(_) => "",
            _ => ", for a fit leave the column out with --ignore, or name it in --categorical",
        };
        self.kind.complain(cell, problem, otherwise)
    }
}

/// Some rows, as numbers.
#[derive(Default)]
pub(super) struct Piece {
    /// By rows. A gap is NaN, and a level is its index among those that this piece has seen.
    pub values: Vec<f64>,
    /// For each column.
    pub seen: Vec<Seen>,
    /// False only if there is no NaN.
    pub has_gaps: bool,
    /// The share of the file that is done with this piece, or 0 if that is not known.
    pub progress: f64,
}

/// Takes the pieces of a table in order. None is empty.
pub(super) type Sink<'a> = dyn FnMut(&mut Plan, &mut Piece) -> Result<()> + 'a;

impl Piece {
    pub fn clear(&mut self, width: usize) {
        self.values.clear();
        self.has_gaps = false;
        self.seen.resize_with(width, Seen::default);
        self.seen.iter_mut().for_each(Seen::clear);
    }

    pub fn width(&self) -> usize {
        self.seen.len()
    }

    pub fn rows(&self) -> usize {
        self.values.len() / self.width()
    }

    pub fn column(&mut self, slot: usize) -> impl Iterator<Item = &mut f64> {
        let width = self.width();
        self.values[slot..].iter_mut().step_by(width)
    }

    /// Puts rows of gaps before the value at `place`.
    pub fn insert_gaps(&mut self, place: usize, rows: usize) {
        self.values.splice(place..place, std::iter::repeat_n(f64::NAN, rows * self.seen.len()));
        self.has_gaps |= rows > 0;
    }

    /// Makes gaps of any levels of a column that is not text. They were read while its kind was unknown.
    pub fn blank_levels(&mut self, slot: usize) {
        if self.seen[slot].levels.iter().next().is_some() {
            self.recode(slot, |_, _| f64::NAN);
            self.has_gaps = true;
        }
    }

    /// Replaces each level of a column by what `code` gives for its normalised name and its count.
    pub fn recode(&mut self, slot: usize, mut code: impl FnMut(&str, usize) -> f64) {
        let of_level = |(level, count)| match count {
            0 => f64::NAN,
            _ => code(&cell::normalise(level), count),
        };
        let codes: Vec<f64> = self.seen[slot].levels.iter().map(of_level).collect();
        self.seen[slot].levels.clear();
        self.column(slot)
            .filter(|value| !value.is_nan())
            .for_each(|value| *value = codes[*value as usize]);
    }
}

//! From the text of a cell to a number: what kind of column it is in, and how that kind is read.

pub(super) mod date;
pub(super) mod digits;
pub(super) mod number;
mod spellings;

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use date::{Date, DateOrder};
use number::Decimal;
use spellings::Spellings;
use unicode_normalization::UnicodeNormalization;

/// How a column's cells are read.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// It has had only gaps so far. Those such as `None` count as levels, in case it turns out to be text.
    Unknown,
    /// With the unit that may stand beside each.
    Number(Mark, Option<String>),
    Boolean,
    Date(Option<DateOrder>),
    Text,
    /// It is not read at all.
    Unused,
}

/// What is known of the decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    Known(Decimal),
    /// 1.234 is taken as it stands, but 1,234 could be either.
    LikelyPoint,
    Unknown,
}

/// What a file, or its user, has settled for all of its columns.
#[derive(Clone, Copy)]
pub(super) struct Habits {
    pub mark: Mark,
    /// Whether the user gave the mark, so that no column may differ.
    pub mark_is_given: bool,
    pub dates: Option<DateOrder>,
    /// Whether commas part the cells, which speaks for a decimal point.
    pub has_commas: bool,
}

/// Why a cell cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Problem {
    /// The column's kind is not known yet.
    Undecided,
    NotOfItsKind,
    EitherMark,
    EitherCentury,
    NotText,
}

/// Whether a cell says that it has no value, in a column of any kind.
pub(super) fn is_gap(cell: &[u8]) -> bool {
    const GAPS: [&str; 11] =
        ["", "na", "n/a", "#n/a", "nan", "-nan", "null", "<na>", "nat", "\\n", "?"];
    cell.len() <= 4 && GAPS.iter().any(|gap| cell.eq_ignore_ascii_case(gap.as_bytes()))
}

/// Whether it does in a column that is not text. In one that is, these are levels like any other.
pub(super) fn is_gap_among_numbers(cell: &[u8]) -> bool {
    const GAPS: [&str; 11] =
        ["#null!", "-", "--", "–", "—", ".", "..", "none", "nil", "n.a.", "missing"];
    is_gap(cell) || GAPS.iter().any(|gap| cell.eq_ignore_ascii_case(gap.as_bytes()))
}

fn boolean(cell: &[u8]) -> Option<f64> {
    ["false", "true"]
        .iter()
        .position(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
        .map(|index| index as f64)
}

/// Whether a cell is a number under either decimal mark.
pub(super) fn is_number(cell: &[u8]) -> bool {
    let is_address =
        || str::from_utf8(cell).is_ok_and(|text| text.parse::<std::net::Ipv4Addr>().is_ok());
    number::plain(cell).is_some() || (number::readings(cell) != [None, None] && !is_address())
}

/// Whether a cell is a number, a date or a truth value, which a column's name hardly ever is.
pub(super) fn is_value(cell: &[u8]) -> bool {
    !is_gap(cell) && (is_number(cell) || boolean(cell).is_some() || date::read(cell).is_some())
}

/// A level or a name in one spelling: accents composed, odd spaces plain, and 7.0 as 7.
pub(super) fn normalise(text: &str) -> Cow<'_, str> {
    let text = text.trim_matches(|letter: char| {
        letter.is_whitespace() || ['\0', '\u{feff}'].contains(&letter)
    });
    let whole = text.strip_suffix(".0").filter(|whole| whole.parse::<i64>().is_ok());
    if text.is_ascii() {
        return whole.unwrap_or(text).into();
    }
    text.nfc()
        .map(|letter| if ['\u{a0}', '\u{202f}'].contains(&letter) { ' ' } else { letter })
        .collect()
}

/// The decimal mark that most of the numbers among `cells` call for, if any does.
pub(super) fn mark_of<'a>(cells: impl Iterator<Item = &'a [u8]>) -> Option<Decimal> {
    let votes = cells.fold([0; 2], |[point, comma], cell| match number::readings(cell) {
        [Some(_), None] => [point + 1, comma],
        [None, Some(_)] => [point, comma + 1],
        _ => [point, comma],
    });
    (votes != [0, 0]).then_some(if votes[0] >= votes[1] { Decimal::Point } else { Decimal::Comma })
}

/// Whether numbers are most of the distinct `cells`, as where one word stands for many values.
fn are_mostly_distinct_numbers(cells: &[&[u8]]) -> bool {
    let distinct: HashSet<&[u8]> = cells.iter().copied().collect();
    are_most(distinct.iter().filter(|cell| is_number(cell)).count(), distinct.len())
}

/// Whether this many `numbers`, of this many `distinct` cells, make a column one of numbers.
pub(super) fn are_most(numbers: usize, distinct: usize) -> bool {
    4 * numbers >= 3 * distinct
}

impl Kind {
    /// That of numbers which are not text in their file.
    pub const NUMBER: Self = Self::Number(Mark::LikelyPoint, None);

    /// The kind of at least half of `cells`, or else text. A few words among numbers are thus
    /// faults, and not levels.
    pub fn of(cells: &[&[u8]], habits: Habits) -> Self {
        let filled: Vec<&[u8]> =
            cells.iter().copied().filter(|cell| !is_gap_among_numbers(cell)).collect();
        let is_half = |count: usize| 2 * count >= filled.len();
        let most_are =
            |is: fn(&[u8]) -> bool| is_half(filled.iter().filter(|cell| is(cell)).count());
        if filled.is_empty() {
            return Self::Unknown;
        } else if most_are(is_number) || are_mostly_distinct_numbers(&filled) {
            return Self::numbers(&filled, None, habits);
        } else if filled.iter().all(|cell| boolean(cell).is_some()) {
            return Self::Boolean;
        } else if most_are(|cell| date::read(cell).is_some()) {
            return Self::dates(&filled, habits);
        }
        let mut units: HashMap<&str, Vec<(String, bool)>> = HashMap::new();
        for (cell, (number, unit)) in
            filled.iter().filter_map(|cell| Some((cell, number::split_unit(cell)?)))
        {
            let touches =
                number.len() + unit.len() == cell.len() && unit.starts_with(char::is_alphabetic);
            units
                .entry(unit)
                .or_default()
                .extend(is_number(number.as_bytes()).then_some((number, touches)));
        }
        // 12kg is a weight, but 3G and 4G are names.
        let are_quantities = |numbers: &[(String, bool)]| {
            let distinct: HashSet<_> = numbers.iter().collect();
            distinct.len() > 8
                || numbers.iter().any(|(number, touches)| !touches || number.contains(['.', ',']))
        };
        match units.into_iter().max_by_key(|(unit, numbers)| (numbers.len(), *unit)) {
            Some((unit, numbers)) if is_half(numbers.len()) && are_quantities(&numbers) => {
                Self::numbers(&filled, Some(unit.to_owned()), habits)
            }
            _ => Self::Text,
        }
    }

    /// Numbers, with the decimal mark that `cells` show, or else the file's.
    pub fn numbers(cells: &[&[u8]], unit: Option<String>, habits: Habits) -> Self {
        let own = if unit.is_some() {
            let bare: Vec<_> = cells.iter().filter_map(|cell| number::split_unit(cell)).collect();
            mark_of(bare.iter().map(|(number, _)| number.as_bytes()).chain(cells.iter().copied()))
        } else {
            mark_of(cells.iter().copied())
        };
        Self::Number(own.filter(|_| !habits.mark_is_given).map_or(habits.mark, Mark::Known), unit)
    }

    /// Dates, in the order that was given or that `cells` show.
    pub fn dates(cells: &[&[u8]], habits: Habits) -> Self {
        let order = |cell: &&[u8]| match date::read(cell)? {
            Date::ByOrder([_, None]) => Some(DateOrder::DayFirst),
            Date::ByOrder([None, _]) => Some(DateOrder::MonthFirst),
            _ => None,
        };
        Self::Date(habits.dates.or_else(|| cells.iter().find_map(order)))
    }

    /// The known decimal mark of numbers with no unit.
    pub fn plain_mark(&self) -> Option<u8> {
        match self {
            Self::Number(Mark::Known(Decimal::Point), None) => Some(b'.'),
            Self::Number(Mark::Known(Decimal::Comma), None) => Some(b','),
            _ => None,
        }
    }

    /// The number for a cell: NaN for a gap, and for text its index among the levels in `seen`.
    #[inline]
    pub fn read(&self, cell: &[u8], seen: &mut Seen) -> Result<f64, Problem> {
        let value = match self {
            Self::Text => return seen.levels.add(cell),
            Self::Unused => return Ok(0.0),
            Self::Unknown if is_gap_among_numbers(cell) => return seen.levels.add(cell),
            Self::Unknown => return Err(Problem::Undecided),
            Self::Number(mark, unit) => {
                read_number(cell, *mark, unit.as_deref(), &mut seen.styles)?
            }
            Self::Boolean => boolean(cell)
                .or_else(|| number::plain(cell).filter(|value| [0.0, 1.0].contains(value))),
            Self::Date(order) => match date::read(cell) {
                Some(date) => seen.date(date, *order, cell)?,
                None => None,
            },
        };
        if let Some(value) = value.filter(|value| value.is_finite()) {
            return Ok(value);
        }
        // Only now is it worth looking for spaces that are not ASCII.
        match str::from_utf8(cell).map(|text| text.trim().as_bytes()) {
            Ok(trimmed) if is_gap_among_numbers(trimmed) => Ok(f64::NAN),
            Ok(trimmed) if trimmed.len() < cell.len() => self.read(trimmed, seen),
            _ => Err(Problem::NotOfItsKind),
        }
    }

    /// What to tell of a `cell` with this `problem`, after its place. `otherwise` is a further remedy.
    pub fn complain(&self, cell: &[u8], problem: Problem, otherwise: &str) -> String {
        let shown: String = String::from_utf8_lossy(cell).chars().take(60).collect();
        let rest = match (problem, self) {
            (Problem::NotText, _) => "which is not UTF-8; save the file as UTF-8, or name its --encoding".into(),
            (Problem::EitherMark, _) => "where the mark could be a decimal one or group thousands; say which with --decimal point or --decimal comma".into(),
            (Problem::EitherCentury, _) => "whose year could be of the last century or of this one; write the years with four digits".into(),
            (_, Self::Date(Some(order))) if date::read(cell).is_some() => {
                let first = if *order == DateOrder::DayFirst { "day" } else { "month" };
                format!("but the column's dates have the {first} first; write them all in one order")
            }
            (_, Self::Date(_)) => format!("which is not a date such as 2024-01-31; correct it{otherwise}"),
            (_, Self::Boolean) => format!("which is neither true nor false; correct it{otherwise}"),
            (_, Self::Number(_, Some(unit))) => format!("which is not a number with {unit:?}, as the others are; correct it{otherwise}"),
            (_, Self::Number(Mark::Known(_), _)) if number::readings(cell).iter().flatten().any(|value| value.is_finite()) => {
                "whose decimal mark is not that of the column's other numbers; correct it, or name the mark with --decimal".into()
            }
            _ => format!("which is not a finite number; correct it or remove the row{otherwise}"),
        };
        format!("holds {shown:?}, {rest}")
    }
}

fn read_number(
    cell: &[u8],
    mark: Mark,
    unit: Option<&str>,
    styles: &mut Styles,
) -> Result<Option<f64>, Problem> {
    if let Some((bare, _)) =
        unit.and_then(|unit| number::split_unit(cell).filter(|(_, own)| *own == unit))
    {
        return read_number(bare.as_bytes(), mark, None, styles);
    }
    // 0.05 beside 5% could be either of two numbers.
    if unit == Some("%") {
        return Ok(None);
    }
    match mark {
        Mark::Known(Decimal::Comma) => Ok(number::read(cell, Decimal::Comma)),
        Mark::Known(Decimal::Point) => {
            Ok(number::plain(cell).or_else(|| number::read(cell, Decimal::Point)))
        }
        _ => {
            let [point, comma] = match (number::plain(cell), mark) {
                (Some(value), Mark::LikelyPoint) => {
                    [Some(value), (!cell.contains(&b'.')).then_some(value)]
                }
                _ => number::readings(cell),
            };
            match [point, comma] {
                [Some(point), Some(comma)] if point != comma => return Err(Problem::EitherMark),
                [Some(_), None] | [None, Some(_)] => styles.note(comma.is_some(), cell),
                _ => {}
            }
            Ok(point.or(comma))
        }
    }
}

/// What reading some cells of a column has turned up.
#[derive(Default)]
pub(super) struct Seen {
    pub levels: Spellings,
    pub dates: DateClues,
    pub styles: Styles,
}

/// The first cell in each of two styles that one column may not mix: a decimal point and a decimal comma,
/// where its first rows showed neither; or a date and a time alone.
#[derive(Default)]
pub(super) struct Styles(pub [Option<String>; 2]);

impl Styles {
    fn note(&mut self, is_second: bool, cell: &[u8]) {
        self.0[usize::from(is_second)]
            .get_or_insert_with(|| String::from_utf8_lossy(cell).into_owned());
    }
}

/// What is known of a column whose dates have no known order yet. Until the end, those that could be
/// either are read with the day first.
#[derive(Clone, Default)]
pub(super) struct DateClues {
    /// The first that could be either.
    pub unclear: Option<String>,
    /// Whether one needed the day first, one needed the month first, and one had another form.
    pub forms: [bool; 3],
}

impl Seen {
    pub fn clear(&mut self) {
        self.levels.clear();
        (self.dates, self.styles) = Default::default();
    }

    fn date(
        &mut self,
        date: Date,
        order: Option<DateOrder>,
        cell: &[u8],
    ) -> Result<Option<f64>, Problem> {
        self.styles.note(date::is_time_alone(cell), cell);
        let (form, value) = match (date, order) {
            (Date::EitherCentury, _) => return Err(Problem::EitherCentury),
            (Date::ByOrder(both), Some(order)) => return Ok(both[order as usize]),
            (Date::ByOrder([Some(day_first), Some(month_first)]), None) => {
                if day_first != month_first {
                    self.dates
                        .unclear
                        .get_or_insert_with(|| String::from_utf8_lossy(cell).into_owned());
                }
                return Ok(Some(day_first));
            }
            (Date::ByOrder([value, None]), None) => (0, value),
            (Date::ByOrder([None, value]), None) => (1, value),
            (Date::Certain(value), _) => (2, Some(value)),
        };
        self.dates.forms[form] = true;
        Ok(value)
    }
}

impl DateClues {
    pub fn merge(&mut self, other: Self) {
        self.unclear = self.unclear.take().or(other.unclear);
        self.forms = std::array::from_fn(|form| self.forms[form] || other.forms[form]);
    }

    /// The order that some date needed, if any did.
    pub fn order(&self) -> Option<DateOrder> {
        let orders = [DateOrder::DayFirst, DateOrder::MonthFirst];
        orders.into_iter().find(|&order| self.forms[order as usize])
    }

    /// Whether the unclear dates have the month first. The error is what to tell of the column.
    pub fn have_month_first(&self) -> Result<bool, String> {
        match (&self.unclear, self.forms) {
            (_, [true, true, _]) => Err("has dates with the day first and others with the month first; write them all in one order".into()),
            (None, _) | (_, [true, false, _]) => Ok(false),
            (_, [false, true, false]) => Ok(true),
            (Some(date), _) => Err(format!(
                "holds {date:?}, which could have the day or the month first; say which with --dates day-first or --dates month-first"
            )),
        }
    }
}

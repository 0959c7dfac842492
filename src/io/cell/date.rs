//! Dates and times, as days since 1970-01-01.

use chrono::{Datelike, NaiveDate};

/// The order of a date such as 01/02/2024.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum DateOrder {
    /// 31/01/2024
    DayFirst,
    /// 01/31/2024
    MonthFirst,
}

/// What a cell could mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::io) enum Date {
    Certain(f64),
    /// Its value with the day first, and with the month first. At least one is a date.
    ByOrder([Option<f64>; 2]),
    /// Its year has two digits, from 30 to 49, on which spreadsheets disagree.
    EitherCentury,
}

const SECONDS_A_DAY: f64 = 86_400.0;

/// What is left of a cell.
struct Scanner<'a>(&'a [u8]);

/// A part of a date.
#[derive(Clone, Copy)]
enum Part {
    /// A number, and its digits.
    Number(u32, usize),
    Month(u32),
}

impl<'a> Scanner<'a> {
    fn take(&mut self, is_in: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| is_in(byte)).count());
        taken
    }

    fn skip(&mut self, word: &str) -> bool {
        let found = self
            .0
            .get(..word.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.take(u8::is_ascii_digit);
        let value = || digits.iter().fold(0, |value, digit| 10 * value + u32::from(digit - b'0'));
        (1..=4).contains(&digits.len()).then(|| (value(), digits.len()))
    }

    fn part(&mut self) -> Option<Part> {
        match self.take(u8::is_ascii_alphabetic) {
            [] => self.number().map(|(value, digits)| Part::Number(value, digits)),
            name if name.eq_ignore_ascii_case(b"sept") => Some(Part::Month(9)),
            name => Some(Part::Month(
                str::from_utf8(name).ok()?.parse::<chrono::Month>().ok()?.number_from_month(),
            )),
        }
    }

    /// The rest as a time of day, in seconds from midnight UTC. One with no zone is taken as it stands.
    fn time(&mut self) -> Option<f64> {
        let ((mut hours, _), colon, (minutes, digits)) =
            (self.number()?, self.skip(":"), self.number()?);
        let seconds = if self.skip(":") {
            super::number::plain(self.take(|byte| byte.is_ascii_digit() || *byte == b'.'))?
        } else {
            0.0
        };
        self.skip(" ");
        for (half, start) in [("am", 0), ("pm", 12)] {
            hours = if self.skip(half) { hours % 12 + start } else { hours };
        }
        let _ = self.skip("z") || self.skip("utc") || self.skip("gmt");
        let mut zone = 0.0;
        if let Some(sign) = self.skip("+").then_some(1.0).or_else(|| self.skip("-").then_some(-1.0))
        {
            let (value, digits) = self.number()?;
            let (hours, minutes) = if digits == 4 {
                (value / 100, value % 100)
            } else {
                (value, if self.skip(":") { self.number()?.0 } else { 0 })
            };
            zone = sign * f64::from(3600 * hours + 60 * minutes);
        }
        let valid = colon
            && digits == 2
            && hours <= 24
            && minutes < 60
            && seconds < 61.0
            && self.0.is_empty();
        valid.then(|| f64::from(3600 * hours + 60 * minutes) + seconds - zone)
    }
}

pub(super) fn is_time_alone(cell: &[u8]) -> bool {
    cell.iter().take(3).any(|&byte| byte == b':')
}

/// Reads 2024-01-31, 31.01.2024, 01/31/24, 31 Jan 2024 or Jan 31, 2024, each maybe with a time; a
/// month such as 2024-01; or a time alone.
pub(in crate::io) fn read(cell: &[u8]) -> Option<Date> {
    use Part::{Month, Number};
    if is_time_alone(cell) {
        return Scanner(cell).time().map(|seconds| Date::Certain(seconds / SECONDS_A_DAY));
    }
    let (mut rest, is_gap) = (Scanner(cell), |byte: &u8| b"-/., ".contains(byte));
    let (first, gap, second) = (rest.part()?, rest.take(is_gap), rest.part()?);
    let (next_gap, third) = match (first, second) {
        // A month stands for its first day.
        (Number(_, 4), Number(_, 2)) if rest.0.is_empty() && gap == b"-" => (gap, Number(1, 1)),
        (Month(month), Number(year, 4)) if rest.0.is_empty() => {
            return read(format!("{year}-{month}-1").as_bytes());
        }
        _ => (rest.take(is_gap), rest.part()?),
    };
    let seconds = if rest.0.is_empty() {
        0.0
    } else {
        (!rest.take(|byte| b"T, :".contains(byte)).is_empty()).then(|| rest.time())??
    };
    let day = |year: u32, month, day| {
        let year = year
            + if year < 30 {
                2000
            } else if year < 100 {
                1900
            } else {
                0
            };
        NaiveDate::from_ymd_opt(year as i32, month, day)
            .map(|date| f64::from(date.to_epoch_days()) + seconds / SECONDS_A_DAY)
    };
    let is_regular = gap == next_gap && matches!(gap, b"-" | b"/" | b"." | b". ");
    let is_in_doubt = !matches!(first, Number(_, 4)) && matches!(third, Number(30..50, 2));
    let checked = |date| if is_in_doubt { Date::EitherCentury } else { date };
    match (first, second, third) {
        (Number(year, 4), Number(month, ..=2), Number(date, ..=2)) if is_regular => {
            day(year, month, date)
        }
        (Number(year, 4), Month(month), Number(date, ..=2))
        | (Number(date, ..=2), Month(month), Number(year, 2 | 4))
        | (Month(month), Number(date, ..=2), Number(year, 2 | 4)) => day(year, month, date),
        // 1.2.10 is a version.
        (Number(date, 2), Number(month, 2), Number(year, 2))
        | (Number(date, ..=2), Number(month, ..=2), Number(year, 4))
            if is_regular && gap[0] == b'.' =>
        {
            day(year, month, date)
        }
        (Number(a, ..=2), Number(b, ..=2), Number(year, 2 | 4)) if is_regular && gap[0] != b'.' => {
            let both = [day(year, b, a), day(year, a, b)];
            return both[0].or(both[1]).map(|_| checked(Date::ByOrder(both)));
        }
        _ => None,
    }
    .map(|days| checked(Date::Certain(days)))
}

/// A whole day as 2024-01-31, and any other time as its number.
#[cfg(feature = "parquet")]
pub(in crate::io) fn spell(days: f64) -> String {
    NaiveDate::from_epoch_days(days as i32)
        .filter(|_| days.fract() == 0.0)
        .map_or(days.to_string(), |date| date.to_string())
}

/// The same time with its day and its month exchanged, where both are at most 12.
pub(in crate::io) fn swap_day_and_month(value: f64) -> f64 {
    let date = NaiveDate::from_epoch_days(value.floor() as i32).filter(|_| value.is_finite());
    let swapped =
        date.and_then(|date| NaiveDate::from_ymd_opt(date.year(), date.day(), date.month()));
    swapped.map_or(value, |date| f64::from(date.to_epoch_days()) + (value - value.floor()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_same_day() {
        for cell in [
            "2024-01-31",
            "2024/1/31",
            "31.01.2024",
            "31.01.24",
            "31 Jan 2024",
            "31-jan-24",
            "31JAN2024:00:00:00",
            "January 31, 2024",
            "2024-01-31T00:00:00Z",
            "2024-01-31 01:30+01:30",
            "2024-01-31 12:00 AM",
        ] {
            assert_eq!(read(cell.as_bytes()), Some(Date::Certain(19_753.0)), "{cell}");
        }
        assert_eq!(read(b"1969-12-31 18:00:00.0 UTC"), Some(Date::Certain(-0.25)));
        assert_eq!([read(b"1970-02"), read(b"Feb 1970")], [Some(Date::Certain(31.0)); 2]);
        assert_eq!([read(b"1/1/30"), read(b"31 Dec 49")], [Some(Date::EitherCentury); 2]);
        assert_eq!([read(b"1 Jan 29"), read(b"1 Jan 50")], [read(b"2029-01"), read(b"1950-01")]);
        assert_eq!(read(b"6:00 pm"), Some(Date::Certain(0.75)));
        assert_eq!(read(b"1/31/2024"), Some(Date::ByOrder([None, Some(19_753.0)])));
        assert_eq!(
            read(b"01/02/2024 6:00"),
            Some(Date::ByOrder([Some(19_754.25), Some(19_724.25)]))
        );
        assert_eq!([19_754.25, 19_753.0].map(swap_day_and_month), [19_724.25, 19_753.0]);
        for cell in [
            "2023-02-29",
            "1.2.10",
            "2012-13",
            "13/13/2024",
            "2024-01-31x",
            "1:2",
            "May",
            "1,2,2024",
        ] {
            assert_eq!(read(cell.as_bytes()), None, "{cell}");
        }
    }
}

//! Numbers as people write them: with either decimal mark, grouped digits, or a unit.

/// The decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Decimal {
    /// 1,234.5
    #[cfg_attr(feature = "cli", value(alias = "."))]
    Point,
    /// 1.234,5
    #[cfg_attr(feature = "cli", value(alias = ","))]
    Comma,
}

const CURRENCIES: [char; 7] = ['$', '€', '£', '¥', '₹', '₩', '₽'];

/// A number in the form that programs write.
#[inline]
pub(in crate::io) fn plain(cell: &[u8]) -> Option<f64> {
    fast_float2::parse(cell).ok()
}

/// The value of `cell` with a decimal point, and with a decimal comma.
pub(super) fn readings(cell: &[u8]) -> [Option<f64>; 2] {
    [Decimal::Point, Decimal::Comma].map(|decimal| read(cell, decimal))
}

/// The value of `cell`. The other mark, a space or an apostrophe may group its digits in threes.
pub(super) fn read(cell: &[u8], decimal: Decimal) -> Option<f64> {
    let (mark, other) = if decimal == Decimal::Point { (b'.', b',') } else { (b',', b'.') };
    let (sign, mut rest) = match cell {
        // The minus sign of typography, and that of accountants.
        [b'-', rest @ ..] | [0xe2, 0x88, 0x92, rest @ ..] | [b'(', rest @ .., b')'] => (-1.0, rest),
        [b'+', rest @ ..] | rest => (1.0, rest),
    };
    let (mut clean, mut length) = ([0; 64], 0);
    let mut append = |part: &[u8]| {
        clean.get_mut(length..length + part.len())?.copy_from_slice(part);
        length += part.len();
        Some(())
    };
    let mut is_first = true;
    loop {
        let (digits, after) =
            rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        append(digits).filter(|()| is_first || digits.len() == 3)?;
        rest = match after {
            [byte, more @ ..] if [other, b' ', b'\''].contains(byte) => more,
            // A no-break space, a narrow one, and a curly apostrophe.
            [0xc2, 0xa0, more @ ..] | [0xe2, 0x80, 0xaf | 0x99, more @ ..] => more,
            [byte, more @ ..] if *byte == mark => {
                append(b".").and_then(|()| append(more))?;
                break;
            }
            [] | [b'e' | b'E', ..] => break append(after)?,
            _ => return None,
        };
        if std::mem::take(&mut is_first)
            && !matches!(digits, [b'1'..=b'9', ..] if digits.len() <= 3)
        {
            return None;
        }
    }
    plain(&clean[..length]).map(|value| sign * value)
}

/// Splits `$12`, `12 kg` or `5%` into the number and its unit. A unit's letters stand apart or
/// behind, since `A1` is a name.
pub(super) fn split_unit(cell: &[u8]) -> Option<(String, &str)> {
    let text = str::from_utf8(cell).ok()?;
    let unsigned = text.trim_start_matches(['-', '+', '−', '(']);
    if let Some(number) = unsigned.strip_prefix(CURRENCIES) {
        let sign = &text[..text.len() - unsigned.len()];
        return Some((
            [sign, number.trim_start()].concat(),
            &unsigned[..unsigned.len() - number.len()],
        ));
    }
    // A power may end a unit, as in m2.
    let stem = text
        .strip_suffix(['2', '3'])
        .filter(|stem| stem.ends_with(char::is_alphabetic))
        .unwrap_or(text);
    let (number, unit) = text.split_at(stem.rfind(|letter: char| letter.is_ascii_digit())? + 1);
    let unit = unit.trim_start();
    unit.starts_with(|first: char| {
        first.is_alphabetic() || "%°‰".contains(first) || CURRENCIES.contains(&first)
    })
    .then(|| (number.to_owned(), unit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mark_reads_only_what_it_could_have_written() {
        let cases = [
            ("12", [Some(12.0), Some(12.0)]),
            ("1.5", [Some(1.5), None]),
            ("-1,5e2", [None, Some(-150.0)]),
            ("1.234", [Some(1.234), Some(1234.0)]),
            ("1,234", [Some(1234.0), Some(1.234)]),
            ("0,234", [None, Some(0.234)]),
            ("1234,567", [None, Some(1234.567)]),
            ("1,234,567.5", [Some(1_234_567.5), None]),
            ("1.234.567", [None, Some(1_234_567.0)]),
            ("−1\u{a0}234,5", [None, Some(-1234.5)]),
            ("(1'000.25)", [Some(-1000.25), None]),
            ("12 34", [None, None]),
            ("1,2,3", [None, None]),
            ("--1", [None, None]),
            ("", [None, None]),
        ];
        for (cell, expected) in cases {
            assert_eq!(readings(cell.as_bytes()), expected, "{cell}");
        }
    }

    #[test]
    fn units_are_split_off() {
        for (cell, number, unit) in [
            ("-$1,200", "-1,200", "$"),
            ("5%", "5", "%"),
            ("12,5 €", "12,5", "€"),
            ("80 m2", "80", "m2"),
        ] {
            assert_eq!(split_unit(cell.as_bytes()), Some((number.to_owned(), unit)));
        }
        assert!(["A1", "12", "3+", "red"].iter().all(|cell| split_unit(cell.as_bytes()).is_none()));
    }
}

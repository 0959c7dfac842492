//! The fast way through the numbers that programs write, which are most of most files.
//!
//! A general parser spends its time on branches that follow the sign and the count of digits, which
//! no processor can foresee. Here decimals are taken eight at a time, and anything unusual is left to it.

const POWERS_OF_TEN: [u64; 20] = {
    let mut powers = [1; 20];
    let mut k = 1;
    while k < powers.len() {
        powers[k] = 10 * powers[k - 1];
        k += 1;
    }
    powers
};

/// The count and the value of the digits that `bytes` start with, up to eight.
#[inline(always)]
pub(in crate::io) fn eight(bytes: &[u8]) -> (usize, u64) {
    const EACH: u64 = u64::from_le_bytes([1; 8]);
    let digits =
        u64::from_le_bytes(bytes[..8].try_into().expect("just cut")) ^ (EACH * u64::from(b'0'));
    // Adding 118 sets the top bit of a byte above 9. A carry spoils only the bytes after it.
    let count = ((digits.wrapping_add(EACH * 118) | digits) & (EACH * 128)).trailing_zeros() / 8;
    let digits = digits.unbounded_shl(64 - 8 * count);
    let pairs = (digits.wrapping_mul(10) + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100) + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (count as usize, (fours.wrapping_mul(10_000) + (fours >> 32)) & 0xffff_ffff)
}

/// The finite number that `text` starts with, and its length. `mark` is the decimal mark, if any is allowed.
#[inline(always)]
pub(in crate::io) fn leading_number(text: &[u8], mark: Option<u8>) -> Option<(f64, usize)> {
    let general = || {
        fast_float2::parse_partial(text).ok().filter(|&(value, length): &(f64, usize)| {
            value.is_finite() && (mark == Some(b'.') || !text[..length].contains(&b'.'))
        })
    };
    if let Some(text) = text.first_chunk()
        && let Some(found) = usual(text, mark)
    {
        return Some(found);
    }
    general()
}

#[inline(always)]
fn usual(text: &[u8; 40], mark: Option<u8>) -> Option<(f64, usize)> {
    let sign = usize::from(text[0] == b'-');
    // The whole part is short, and much the same from row to row.
    let (mut end, mut mantissa, mut places) = (sign, 0u64, 0);
    while end < 12
        && let digit @ 0..=9 = text[end].wrapping_sub(b'0')
    {
        (mantissa, end) = (10 * mantissa + u64::from(digit), end + 1);
    }
    let whole = end - sign;
    if Some(text[end]) == mark {
        for _ in 0..3 {
            let (count, value) = eight(&text[end + 1 + places..]);
            (mantissa, places) =
                (mantissa.checked_mul(POWERS_OF_TEN[count])?.checked_add(value)?, places + count);
            if count < 8 {
                break;
            }
        }
        end += 1 + places;
    }
    if whole == 0
        || places >= POWERS_OF_TEN.len()
        || text[end].is_ascii_digit()
        || text[end] | 32 == b'e'
    {
        return None;
    }
    // The quotient of two exact numbers is rounded once, and so correctly.
    let size = if places == 0 {
        mantissa as i64 as f64
    } else if whole + places < 16 || mantissa == 0 {
        mantissa as i64 as f64 / POWERS_OF_TEN[places] as i64 as f64
    } else {
        divide(mantissa, places)?
    };
    Some((f64::from_bits(size.to_bits() | (sign as u64) << 63), end))
}

/// `mantissa` / 10^`places`, by a 64-bit reciprocal, unless that cannot tell which way it rounds.
#[inline(always)]
fn divide(mantissa: u64, places: usize) -> Option<f64> {
    /// ⌊2ᵉ / 10ᵏ⌋ and e, for the e that gives it at least 63 bits.
    const RECIPROCALS: [(u64, u32); 20] = {
        let mut all = [(0, 0); 20];
        let mut k = 0;
        while k < all.len() {
            let exponent = 63 + POWERS_OF_TEN[k].ilog2();
            all[k] = (((1u128 << exponent) / POWERS_OF_TEN[k] as u128) as u64, exponent);
            k += 1;
        }
        all
    };
    let ((reciprocal, exponent), shift) = (RECIPROCALS[places], mantissa.leading_zeros());
    // The true quotient, in these units, lies from this up to 2 more. It has at least 62 bits.
    let least = ((u128::from(mantissa << shift) * u128::from(reciprocal)) >> 64) as i64;
    let unit = f64::from_bits(u64::from(1023 + 64 - exponent - shift) << 52);
    (least as f64 == least.checked_add(2)? as f64).then_some(least as f64 * unit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rng::threefry;

    #[test]
    fn numbers_are_read_as_the_standard_library_reads_them() {
        let check = |number: &str| {
            for padding in [1, 50] {
                let expected = (number.parse::<f64>().unwrap().to_bits(), number.len());
                let text = format!("{number};{}", "7".repeat(padding));
                assert_eq!(
                    leading_number(text.as_bytes(), Some(b'.'))
                        .map(|(value, length)| (value.to_bits(), length)),
                    Some(expected),
                    "{number}"
                );
                // With a comma it may stop short, which the cell's reader then sees, but it may not be wrong.
                let with_comma = leading_number(text.replace('.', ",").as_bytes(), Some(b','))
                    .filter(|&(_, length)| length == number.len());
                assert!(
                    with_comma.is_none_or(|(value, _)| value.to_bits() == expected.0),
                    "{number}"
                );
            }
        };
        for seed in 0..200_000 {
            let [[a, b], [c, d]] = [0, 1].map(|k| threefry([seed, 0], [k, 0]));
            let digits = format!("{a:010}{b:010}{c:010}");
            let (whole, places) = (1 + d as usize % 13, (d as usize >> 8) % 22);
            check(&format!(
                "{}{}.{}",
                if d >> 31 == 1 { "-" } else { "" },
                &digits[30 - whole..],
                &digits[1..=places]
            ));
            check(&format!("{}", f64::from(a) / f64::from(b | 1)));
        }
        // Ties and near ties between two doubles, and the forms that are left to the general parser.
        [
            "9007199.254740993",
            "1.00000000000000011",
            "0.5000000000000000555",
            "-0",
            "0.000000000000000000",
            "123456789",
            "1e5",
            "2.5E-3",
            ".5",
            "+3",
        ]
        .into_iter()
        .for_each(check);
        assert_eq!(
            ["inf,", "nan,", "1e999,", "-,", "x"]
                .map(|text| leading_number(format!("{text:50}").as_bytes(), Some(b'.'))),
            [None; 5]
        );
    }
}

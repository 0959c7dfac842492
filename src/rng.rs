//! Counter-based random numbers: a value depends on the seed and its position alone, so any
//! thread or device can make any part of a data set. Twin: `shaders/rng.wgsl`.

use std::f32::consts::{LN_2, PI};

use crate::float::{INVERSE_FACTORIALS, ln_1p, polynomial};

/// The key of a random stream.
pub(crate) type Key = [u32; 2];

pub(crate) fn key(seed: u64) -> Key {
    [seed as u32, (seed >> 32) as u32]
}

/// Threefry-2x32 with 20 rounds (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3").
#[inline(always)]
pub(crate) fn threefry(key: Key, counter: [u32; 2]) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1BD1_1BDA];
    let mut a = counter[0].wrapping_add(keys[0]);
    let mut b = counter[1].wrapping_add(keys[1]);
    for block in 0..5 {
        for rotation in ROTATIONS[block % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[(block + 1) % 3]);
        b = b.wrapping_add(keys[(block + 2) % 3]).wrapping_add(block as u32 + 1);
    }
    [a, b]
}

/// A uniform value strictly between 0 and 1, from the top 23 bits. Exact on every device.
#[inline(always)]
pub(crate) fn uniform(bits: u32) -> f32 {
    ((bits >> 9) as f32 + 0.5) / (1 << 23) as f32
}

/// ln u for 0 < u < 1, as e·ln 2 + ln m with m between 1/2 and 1.
#[inline(always)]
fn ln_of_uniform(u: f32) -> f32 {
    let exponent = (u.to_bits() >> 23) as i32 - 126;
    let mantissa = f32::from_bits(u.to_bits() & 0x007F_FFFF | 0x3F00_0000);
    exponent as f32 * LN_2 + ln_1p(mantissa - 1.0)
}

/// Two independent standard normal values, by the Box–Muller transform. The angle covers half a
/// turn, where short series are accurate, and a spare bit mirrors it.
#[inline(always)]
pub(crate) fn normal_pair(bits: [u32; 2]) -> [f32; 2] {
    let radius = (-2.0 * ln_of_uniform(uniform(bits[0]))).sqrt();
    let angle = (uniform(bits[1]) - 0.5) * PI;
    let cosine = polynomial(-angle * angle, 7, |k| INVERSE_FACTORIALS[2 * k]);
    let sine = polynomial(-angle * angle, 7, |k| INVERSE_FACTORIALS[2 * k + 1]) * angle;
    [f32::from_bits((radius * cosine).to_bits() ^ (bits[1] << 31)), radius * sine]
}

/// A value of the standard logistic distribution.
#[inline(always)]
pub(crate) fn logistic_deviate(bits: u32) -> f32 {
    ln_of_uniform(uniform(bits)) - ln_of_uniform(1.0 - uniform(bits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threefry_matches_the_published_vectors() {
        assert_eq!(threefry([0, 0], [0, 0]), [0x6B20_0159, 0x99BA_4EFE]);
        assert_eq!(threefry([!0, !0], [!0, !0]), [0x1CB9_96FC, 0xBB00_2BE7]);
        let pi = threefry([0x1319_8A2E, 0x0370_7344], [0x243F_6A88, 0x85A3_08D3]);
        assert_eq!(pi, [0xC492_3A9C, 0x483D_F7A0]);
    }

    #[test]
    fn normal_pairs_have_normal_moments() {
        let count = 400_000;
        let pairs: Vec<_> = (0..count).map(|i| normal_pair(threefry(key(7), [i, 0]))).collect();
        let mean = |f: &dyn Fn(&[f32; 2]) -> f32| {
            pairs.iter().map(|pair| f64::from(f(pair))).sum::<f64>() / f64::from(count)
        };
        for side in 0..2 {
            assert!(mean(&|pair| pair[side]).abs() < 0.006);
            assert!((mean(&|pair| pair[side].powi(2)) - 1.0).abs() < 0.01);
            assert!((mean(&|pair| pair[side].powi(4)) - 3.0).abs() < 0.06);
        }
        assert!(mean(&|pair| pair[0] * pair[1]).abs() < 0.006);
    }
}

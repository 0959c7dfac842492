//! The negative log-likelihood of several classes: ln Σₖ exp(zₖ) − z of the row's class.

use super::Weighting;
use crate::float::{Float, exp, ln_of_sum};

/// Rows are taken this many at a time, side by side.
const ROWS: usize = 64;

/// Replaces each class's z by its slope, which is its probability less 1 in its own rows, and each
/// row's class in `y` by its loss. `z_of` gives a class's z for the rows of `y`.
///
/// The other classes' exponentials are summed apart from the row's own, so a well classified row keeps
/// its tiny loss and slope to full relative precision.
#[inline(always)]
pub(crate) fn apply<T: Float, C>(
    classes: &mut [C],
    z_of: impl Fn(&mut C) -> &mut [T],
    y: &mut [T],
) {
    for (part, y) in y.chunks_mut(ROWS).enumerate() {
        let (count, zero) = (y.len().min(ROWS), T::of(0.0));
        let [mut largest, mut behind, mut own, mut others] =
            [[T::of(f64::NEG_INFINITY); ROWS], [zero; ROWS], [zero; ROWS], [zero; ROWS]];
        for class in &mut *classes {
            let z = &z_of(class)[part * ROWS..][..count];
            for row in 0..count {
                largest[row] = if z[row] > largest[row] { z[row] } else { largest[row] };
            }
        }
        for (index, class) in classes.iter_mut().enumerate() {
            let (z, index) = (&mut z_of(class)[part * ROWS..][..count], T::of(index as f64));
            for row in 0..count {
                let (is_own, distance) = (y[row] == index, z[row] - largest[row]);
                z[row] = exp(distance);
                behind[row] = if is_own { -distance } else { behind[row] };
                own[row] = if is_own { z[row] } else { own[row] };
                others[row] += if is_own { zero } else { z[row] };
            }
        }
        let mut shares = [zero; ROWS];
        for row in 0..count {
            shares[row] = T::of(1.0) / (own[row] + others[row]);
        }
        for (index, class) in classes.iter_mut().enumerate() {
            let (z, index) = (&mut z_of(class)[part * ROWS..][..count], T::of(index as f64));
            for row in 0..count {
                z[row] = shares[row] * if y[row] == index { -others[row] } else { z[row] };
            }
        }
        for row in 0..count {
            y[row] = behind[row] + ln_of_sum(own[row], others[row]);
        }
    }
}

/// Replaces one row's z of each class by its slope, and returns its loss.
pub(crate) fn at(z: &mut [f64], class: f64) -> f64 {
    let largest = z.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let (own, behind) = (class as usize, largest - z[class as usize]);
    z.iter_mut().for_each(|z| *z = (*z - largest).exp());
    let share = std::mem::take(&mut z[own]);
    let others: f64 = z.iter().sum();
    z[own] = -others;
    z.iter_mut().for_each(|z| *z /= share + others);
    behind + if share == 1.0 { others.ln_1p() } else { (share + others).ln() }
}

/// Replaces one row's z by probabilities p, and writes p·(1 − p) to `curvatures`. A cautious weighting
/// raises that of a row's own `class` if it is far off, as logistic loss does.
pub(crate) fn weigh(z: &mut [f64], curvatures: &mut [f64], class: f64, weighting: Weighting) {
    let likeliest = (0..z.len()).fold(0, |best, k| if z[k] > z[best] { k } else { best });
    let (own, behind) = (class as usize, z[likeliest] - z[class as usize]);
    probabilities(z);
    let raised = (1.0 - z[own]) / (4.0 + behind) - z[own];
    if weighting == Weighting::Cautious && raised > 0.0 {
        z.iter_mut().for_each(|p| *p *= 1.0 - raised);
        z[own] += raised;
    }
    curvatures.iter_mut().zip(&*z).for_each(|(curvature, p)| *curvature = p * (1.0 - p));
    // Its 1 − p may be far below rounding.
    curvatures[likeliest] =
        z[likeliest] * z[..likeliest].iter().chain(&z[likeliest + 1..]).sum::<f64>();
}

/// Replaces one row's z of each class by its probability.
pub(crate) fn probabilities(z: &mut [f64]) {
    let largest = z.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    z.iter_mut().for_each(|z| *z = exp(*z - largest));
    let total: f64 = z.iter().sum();
    z.iter_mut().for_each(|z| *z /= total);
}

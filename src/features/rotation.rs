//! Accurate powers under a penalty, or without an intercept.
//!
//! Both refer to the raw powers, so centred ones cannot stand in for them. But raw = [1, centred]·N
//! for a known N, and for any orthogonal V the features raw·V have the same optimum and the same
//! penalty. V is chosen to make N·V triangular. Each such feature is then led by a different centred
//! power, and is worked out from those without cancellation.

use ndarray::{Array1, Array2, ArrayRef1, ArrayRef2, Axis, s};

use super::Basis;
use crate::data::Summary;

/// The most monomials that are rotated. The work grows with their cube.
const MOST_MONOMIALS: usize = 500;

pub(crate) struct Rotation {
    /// N·V: from rotated coefficients to the constant and the coefficients of centred powers.
    to_centred: Array2<f64>,
    /// V: from rotated coefficients to those of raw powers.
    to_raw: Array2<f64>,
    /// Whether it is for a model with an intercept, which then takes the constant.
    pub intercept: bool,
}

impl Rotation {
    /// `None` if raw powers of these `columns` keep enough digits, or are too many.
    pub fn new(basis: &Basis, columns: &[Summary], intercept: bool) -> Option<Self> {
        let count = basis.count_of_monomials() as usize;
        let loses_digits = |(centre, column): (&f64, &Summary)| {
            (centre.abs() / column.deviation).powf(basis.degree as f64 - 1.0) > 1e4
        };
        if count > MOST_MONOMIALS || !basis.centres.iter().zip(columns).any(loses_digits) {
            return None;
        }
        let (raw, mut to_centred) = (basis.uncentred(), Array2::zeros((count + 1, count)));
        for (j, mut column) in to_centred.columns_mut().into_iter().enumerate() {
            let mut power = vec![0.0; count + 1];
            power[j + 1] = 1.0;
            raw.recentre(&mut power, &basis.centres);
            power[0] *= f64::from(!intercept);
            column.assign(&Array1::from(power));
        }
        let mut sizes = vec![1.0; count + 1];
        let deviations: Vec<f64> = columns.iter().map(|column| column.deviation).collect();
        basis.monomials().evaluate(&deviations, &raw.centres, &mut sizes[1..]);

        // Plane rotations, largest entry first, keep small entries accurate beside huge ones.
        let (mut to_raw, mut open) = (Array2::eye(count), (0..count).collect::<Vec<_>>());
        while open.len() > 1 {
            let weight =
                |&(row, k): &(usize, usize)| f64::abs(to_centred[[row, open[k]]]) * sizes[row];
            let entries = (0..=count).flat_map(|row| (0..open.len()).map(move |k| (row, k)));
            let (row, k) = entries.max_by(|a, b| weight(a).total_cmp(&weight(b)))?;
            let pivot = open.remove(k);
            for &other in &open {
                let (a, b): (f64, f64) = (to_centred[[row, pivot]], to_centred[[row, other]]);
                if b != 0.0 {
                    let (cosine, sine) = (a / a.hypot(b), b / a.hypot(b));
                    for mut values in to_centred.rows_mut().into_iter().chain(to_raw.rows_mut()) {
                        let (p, q) = (values[pivot], values[other]);
                        (values[pivot], values[other]) =
                            (cosine * p + sine * q, cosine * q - sine * p);
                    }
                    to_centred[[row, other]] = 0.0;
                }
            }
        }
        to_centred.iter().all(|value| value.is_finite()).then_some(Self {
            to_centred,
            to_raw,
            intercept,
        })
    }

    /// Turns the centred powers among `features` into rotated ones.
    pub fn apply(&self, features: &mut ArrayRef2<f64>) {
        let (constant, powers) = self.to_centred.view().split_at(Axis(0), 1);
        let mut rows = features.slice_mut(s![.., ..powers.nrows()]);
        let rotated = rows.dot(&powers) + constant;
        rows.assign(&rotated);
    }

    /// Turns `theta`, an intercept and then rotated coefficients, into the centred powers'. Returns
    /// the raw powers' coefficients, which could not be had accurately from those.
    pub fn undo(&self, theta: &mut ArrayRef1<f64>) -> Array1<f64> {
        let rotated = theta.slice(s![1..=self.to_raw.nrows()]).to_owned();
        let mut centred = self.to_centred.dot(&rotated);
        centred[0] += theta[0];
        theta.slice_mut(s![..centred.len()]).assign(&centred);
        self.to_raw.dot(&rotated)
    }
}

//! R of a QR factorisation of sparse rows, from their Gram matrix in twice f64's precision.
//!
//! A Gram matrix squares the condition number, which twice the digits make up for. Its cost follows
//! the stored values, where that of reflections follows the width.
//!
//! A row has at most one level of a category, so the levels' own block of the matrix is diagonal. A
//! large category is *absorbed*: eliminated exactly, which leaves a matrix over the other columns.

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use ndarray::{Array1, Array2, ArrayRef1, Axis};

use super::scan::weighted;
use crate::data::{Features, Rows};
use crate::error::Result;
use crate::float::ExactSum;
use crate::loss::Weighting;
use crate::parallel::{fold_blocks, pieces};
use crate::train::objective::Objective;

/// A category that has been eliminated from a Hessian [[A, Bᵀ], [B, D]], leaving A − BᵀD⁻¹B.
pub(super) struct Absorbed {
    /// Its free indices, their diagonal D with its penalties, and D⁻¹B.
    levels: Vec<usize>,
    diagonal: Array1<f64>,
    mix: Array2<f64>,
    /// The root of A's diagonal.
    pub lengths: Array1<f64>,
}

impl Absorbed {
    /// Whether every level has some curvature left.
    pub fn is_regular(&self) -> bool {
        self.diagonal.iter().all(|&curvature| curvature > 1e-200)
    }

    /// What the levels' part of `gradient` takes from the other columns'.
    pub fn carried(&self, gradient: &ArrayRef1<f64>) -> Array1<f64> {
        let mut carried = Array1::zeros(self.mix.ncols());
        self.mix
            .outer_iter()
            .zip(&self.levels)
            .for_each(|(mix, &level)| carried.scaled_add(gradient[level], &mix));
        carried
    }

    /// Gives the levels in `step` their best values beside `others`, for this `gradient`.
    pub fn complete(
        &self,
        step: &mut Array1<f64>,
        others: &Array1<f64>,
        gradient: Option<&ArrayRef1<f64>>,
    ) {
        for ((&level, diagonal), mix) in
            self.levels.iter().zip(&self.diagonal).zip(self.mix.outer_iter())
        {
            step[level] =
                gradient.map_or(0.0, |gradient| gradient[level] / diagonal) - mix.dot(others);
        }
    }
}

/// R over the indices in `kept`, for which RᵀR is the rows' mean of weight·x·xᵀ once `levels` are
/// absorbed.
pub(super) fn root(
    objective: &Objective<'_>,
    rows: &Rows,
    weights: Option<(&Array1<f64>, Weighting)>,
    kept: &[usize],
    levels: &[usize],
) -> Result<(Array2<f64>, Absorbed)> {
    let (size, level) = (kept.len(), Level::new());
    let mut places = vec![None; objective.frame().width() + 1];
    kept.iter().chain(levels).enumerate().for_each(|(place, &index)| places[index] = Some(place));
    let shifts = objective.coordinates.shifts.as_slice().expect("made contiguous");
    let of_block = |block: Range<usize>| {
        pieces(block, 1024).try_fold(Gram::new(size, levels.len()), |mut gram, positions| {
            let (block, roots) = weighted(objective, &rows.part(positions), weights)?;
            dispatch!(level, _simd => gram.add(&block.features, &roots, &places, shifts));
            Ok(gram)
        })
    };
    // A block outweighs its own copy of the matrix.
    let block =
        (size * (size + levels.len()) / 4).max(1 << 14).min(rows.len().div_ceil(2).max(1 << 14));
    let gram =
        fold_blocks(0..rows.len(), block, &of_block, &|a: Result<Gram>, b| Ok(a?.merge(b?)))?;
    let (count, penalties) =
        (rows.len() as f64, objective.coordinates.penalties.select(Axis(0), levels));
    let (root, mut absorbed) = dispatch!(level, _simd => gram.factor(penalties * count, levels));
    absorbed.diagonal /= count;
    absorbed.lengths /= count.sqrt();
    Ok((root / count.sqrt(), absorbed))
}

/// Σ a·aᵀ: the upper triangle over `size` columns, by rows, and then for each level its products with
/// those columns and its square.
struct Gram {
    size: usize,
    sums: Vec<ExactSum>,
    by_level: Vec<ExactSum>,
}

impl Gram {
    fn new(size: usize, levels: usize) -> Self {
        let [sums, by_level] =
            [size * size, levels * (size + 1)].map(|count| vec![ExactSum::default(); count]);
        Self { size, sums, by_level }
    }

    /// Adds a = root·[1, u + shift] for each row of `x`. `places` says where each index of a goes.
    #[inline(always)]
    fn add(
        &mut self,
        x: &Features<'_>,
        roots: &Array1<f64>,
        places: &[Option<usize>],
        shifts: &[f64],
    ) {
        let (size, head, mut values) = (self.size, x.dense.columns() + 1, Vec::new());
        let mut dense = Vec::new();
        for (row, &root) in roots.iter().enumerate() {
            let placed =
                |(index, u): (usize, f64)| Some((places[index]?, root * (u + shifts[index])));
            let own = (0..head)
                .map(|index| (index, if index == 0 { 1.0 } else { x.dense.get(row, index - 1) }));
            dense.clear();
            dense.extend(own.filter_map(placed).map(|(_, value)| value));
            values.clear();
            values.extend(
                x.sparse
                    .iter()
                    .flat_map(|sparse| sparse.row(row))
                    .filter_map(|(j, u)| placed((head + j, u))),
            );
            let level =
                values.iter().position(|&(place, _)| place >= size).map(|k| values.remove(k));

            for (i, &a) in dense.iter().enumerate() {
                add_products(&mut self.sums[i * size..], a, (i, &dense), &values);
            }
            for (k, &(i, a)) in values.iter().enumerate() {
                add_products(&mut self.sums[i * size..], a, (0, &[]), &values[k..]);
            }
            if let Some((place, a)) = level {
                values.push((size, a));
                add_products(
                    &mut self.by_level[(place - size) * (size + 1)..],
                    a,
                    (0, &dense),
                    &values,
                );
            }
        }
    }

    fn merge(mut self, other: Self) -> Self {
        let own = self.sums.iter_mut().chain(&mut self.by_level);
        for (own, more) in own.zip(other.sums.into_iter().chain(other.by_level)) {
            *own = own.add_wide_product(more, ExactSum { sum: 1.0, lost: 0.0 });
        }
        self
    }

    /// The Cholesky factor, in f64. A column that the earlier ones explain adds a row of zeros.
    #[inline(always)]
    fn factor(mut self, penalties: Array1<f64>, levels: &[usize]) -> (Array2<f64>, Absorbed) {
        let size = self.size;
        let squares: Array1<f64> = (0..size).map(|i| self.sums[i * size + i].sum).collect();
        let (mut diagonal, mut mix) = (penalties, Array2::zeros((levels.len(), size)));
        for ((own, diagonal), mut mix) in
            self.by_level.chunks(size + 1).zip(&mut diagonal).zip(mix.outer_iter_mut())
        {
            let pivot = own[size].add_product(*diagonal + 1e-250, 1.0).normalised();
            eliminate(&mut self.sums, 0, &own[..size], pivot);
            mix.iter_mut().zip(own).for_each(|(mix, product)| *mix = product.sum / pivot.sum);
            *diagonal = pivot.sum;
        }
        let mut root = Array2::zeros((size, size));
        for k in 0..size {
            let (own, below) = self.sums[k * size..].split_at_mut(size);
            if own[k].sum > 1e-28 * squares[k] {
                (k..size).for_each(|j| root[[k, j]] = own[j].sum / own[k].sum.sqrt());
                eliminate(below, k + 1, own, own[k]);
            }
        }
        (root, Absorbed { levels: levels.to_vec(), diagonal, mix, lengths: squares.sqrt() })
    }
}

/// Adds `a` times the `dense` values from a place on, and times the `sparse` ones, to `sums`.
#[inline(always)]
fn add_products(
    sums: &mut [ExactSum],
    a: f64,
    (first, dense): (usize, &[f64]),
    sparse: &[(usize, f64)],
) {
    for (sum, &b) in sums[first..].iter_mut().zip(&dense[first..]) {
        *sum = sum.add_product(a, b).normalised();
    }
    for &(place, b) in sparse {
        sums[place] = sums[place].add_product(a, b).normalised();
    }
}

/// Subtracts own·ownᵀ / `pivot` from `rows`, which are those of the matrix from `first` on.
#[inline(always)]
fn eliminate(rows: &mut [ExactSum], first: usize, own: &[ExactSum], pivot: ExactSum) {
    let inverse = pivot.negated_inverse();
    for (i, row) in (first..).zip(rows.chunks_mut(own.len().max(1))) {
        if own[i].sum != 0.0 {
            let factor = ExactSum::default().add_wide_product(own[i], inverse);
            for (sum, &value) in row[i..].iter_mut().zip(&own[i..]) {
                *sum = sum.add_wide_product(factor, value);
            }
        }
    }
}

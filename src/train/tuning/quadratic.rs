//! Least squares depends on the rows only through Σ weight·a·aᵀ, for a = [1, u, t − offset]. One such
//! matrix for each fold then serves every penalty, with no more passes.

use std::ops::Range;

use ndarray::{Array1, Array2, Array3, ArrayRef1, ArrayView2, Axis, s};

use crate::backend::{Backend, Block, Precision};
use crate::coordinates::Sums;
use crate::data::{FOLD, Frame, Rows};
use crate::error::Result;
use crate::linalg::{Cholesky, add_products, mirror_lower};
use crate::loss::{Criterion, Weighting};
use crate::memory;
use crate::parallel::{fold_blocks, pieces};
use crate::train::objective::{Engine, Objective};

/// The most entries in the matrices of all folds.
const MOST_ENTRIES: usize = 1 << 25;
/// The least eigenvalue, on a unit diagonal, at which the sums keep the digits that a fit needs.
const LEAST_EIGENVALUE: f64 = 1e-6;

pub(super) struct Quadratic<'a> {
    rows: &'a dyn Backend,
    /// For each fold, the sum over the rows outside it.
    without: Array3<f64>,
}

impl<'a> Quadratic<'a> {
    /// For folds up to the `last`. `None` unless the loss is squared, and the columns are dense, few
    /// enough and far from collinear.
    pub fn new(whole: &Objective<'a>, last: u8) -> Result<Option<Self>> {
        let (size, loss) = (whole.size() + 1, whole.loss());
        let shape = (usize::from(last) + 1, size, size);
        if !loss.is_quadratic() || whole.frame().is_sparse() || shape.0 * size * size > MOST_ENTRIES
        {
            return Ok(None);
        }
        let piece_rows = ((1 << 16) / size).max(size.clamp(128, 256) * shape.0);
        let of_block = |rows: Range<usize>| {
            let (mut sums, mut tiles) = (memory::sums(shape), vec![Vec::new(); shape.0]);
            for rows in pieces(rows, piece_rows) {
                let block = whole.gather(Engine::Exact, &Rows::Range(rows))?;
                let (roots, targets) =
                    (block.weights(loss).sqrt(), &block.targets - block.offsets(loss));
                let features = block.features.into_array();
                for (row, u) in features.outer_iter().enumerate() {
                    let fold =
                        block.extras.as_ref().map_or(0, |extras| extras[[row, FOLD - 1]] as usize);
                    let (tile, root) =
                        (&mut tiles[if fold < shape.0 { fold } else { 0 }], roots[row]);
                    tile.push(root);
                    tile.extend(
                        u.to_slice().expect("made in standard layout").iter().map(|u| root * u),
                    );
                    tile.push(root * targets[row]);
                }
                for (tile, mut sums) in
                    tiles.iter_mut().zip(sums.outer_iter_mut()).filter(|(tile, _)| !tile.is_empty())
                {
                    add_products(
                        &mut sums,
                        &ArrayView2::from_shape((tile.len() / size, size), tile)
                            .expect("rows are whole")
                            .t(),
                    );
                    tile.clear();
                }
            }
            Ok(sums)
        };
        let block = whole
            .rows()
            .div_ceil(((1 << 24) / (shape.0 * size * size)).clamp(1, 32))
            .max(4 * piece_rows);
        let mut within =
            fold_blocks(0..whole.rows(), block, &of_block, &|a: Result<Array3<f64>>, b| {
                Ok(a? + b?)
            })?;
        within.outer_iter_mut().for_each(|mut sums| mirror_lower(&mut sums));
        // The other folds are added up, since taking one from the whole could leave only rounding.
        let mut without = memory::sums(shape);
        for (fold, mut sums) in without.outer_iter_mut().enumerate() {
            (0..shape.0)
                .filter(|&other| other != fold || fold == 0)
                .for_each(|other| sums += &within.index_axis(Axis(0), other));
        }
        let varying: Vec<usize> =
            (0..size - 1).filter(|&index| without[[0, index, index]] > 0.0).collect();
        let scaled = Array2::from_shape_fn((varying.len(), varying.len()), |(a, b)| {
            let (i, j) = (varying[a], varying[b]);
            without[[0, i, j]] / (without[[0, i, i]] * without[[0, j, j]]).sqrt()
        });
        Ok(Cholesky::new(scaled)
            .filter(|factor| factor.weakest().0 > LEAST_EIGENVALUE)
            .map(|_| Self { rows: whole.exact, without }))
    }
}

impl Backend for Quadratic<'_> {
    fn frame(&self) -> &Frame {
        self.rows.frame()
    }

    fn precision(&self) -> Precision {
        Precision::Double
    }

    fn sums_apart(&self, _: Criterion, models: &[Array1<f64>], folds: &[u8]) -> Result<Vec<Sums>> {
        let sums = |(model, &fold): (&Array1<f64>, &u8)| {
            let signed: Array1<f64> = model.iter().copied().chain([-1.0]).collect();
            // The matrix is symmetric, and under an L1 penalty few of its rows count.
            let (mut product, sums) =
                (Array1::zeros(signed.len()), self.without.index_axis(Axis(0), fold.into()));
            signed
                .iter()
                .zip(sums.outer_iter())
                .filter(|(value, _)| **value != 0.0)
                .for_each(|(&value, row)| product.scaled_add(value, &row));
            Sums {
                loss: (0.5 * product.dot(&signed)).max(0.0),
                gradient: product.slice_move(s![..-1]),
            }
        };
        Ok(models.iter().zip(folds).map(sums).collect())
    }

    /// A sample gets its share of the whole, which serves better than its own rows would.
    fn curvature(
        &self,
        loss: Criterion,
        _: &ArrayRef1<f64>,
        rows: &Rows,
        _: Weighting,
    ) -> Result<Array2<f64>> {
        Ok(&self.known_curvature(loss).expect("it has them")
            * (rows.len() as f64 / self.frame().rows() as f64))
    }

    fn known_curvature(&self, loss: Criterion) -> Option<ArrayView2<'_, f64>> {
        Some(self.without.slice(s![usize::from(loss.fold), ..-1, ..-1]))
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        self.rows.gather(rows)
    }
}

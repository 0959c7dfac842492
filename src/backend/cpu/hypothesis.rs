//! z alone, for predictions.

use super::sparse::Centred;
use super::tiles::{RUN_ROWS, block_rows, for_each_tile};
use crate::aligned::Aligned;
use crate::data::{Features, with_values};
use crate::float::Float;
use crate::memory::zeros;
use fearless_simd::Level;
use ndarray::{Array1, Array2, ArrayView2, Axis};
use rayon::prelude::*;

/// `intercept` + x·`weights` for each row of `x`, in f64.
pub(crate) fn hypothesis(x: &Features<'_>, intercept: f64, weights: &[f64]) -> Vec<f64> {
    fn of<E: Float>(x: ArrayView2<'_, E>, intercept: f64, weights: &[f64]) -> Vec<f64> {
        let (level, block, no_centres) = (Level::new(), block_rows(&x), Aligned::zeros(x.ncols()));
        let weights = &Aligned::of(weights.iter().copied());
        let of_block = |(index, out): (usize, &mut [f64])| {
            let (first, mut z) = (index * block, [0.0; RUN_ROWS]);
            for_each_tile::<E, f64>(level, x, first..first + out.len(), &mut |rows, tile| {
                z[..tile.height()].fill(intercept);
                tile.add_hypothesis(&no_centres, [weights], [&mut z]);
                out[rows.start - first..rows.end - first].copy_from_slice(&z[..rows.len()]);
            });
        };
        let mut all = zeros(x.nrows());
        if all.len() <= block {
            of_block((0, &mut all));
        } else {
            all.par_chunks_mut(block).enumerate().for_each(of_block);
        }
        all
    }
    let (dense, rest) = weights.split_at(x.dense.columns());
    let mut z = if dense.is_empty() {
        vec![intercept; x.rows()]
    } else {
        with_values!(&x.dense, x => of(x.view(), intercept, dense))
    };
    if let Some(sparse) = x.sparse.as_ref().map(|matrix| Centred::new(matrix, None)) {
        z.par_chunks_mut(RUN_ROWS).with_min_len(8).enumerate().for_each(|(run, z)| {
            sparse.add_hypothesis(
                run * RUN_ROWS..run * RUN_ROWS + z.len(),
                |column| rest[column],
                z,
            );
        });
    }
    z
}

/// [`hypothesis`] for each of several models, whose `weights` follow one another: rows × models.
pub(crate) fn hypotheses(x: &Features<'_>, intercepts: &[f64], weights: &[f64]) -> Array2<f64> {
    if let [intercept] = *intercepts {
        return Array1::from(hypothesis(x, intercept, weights)).insert_axis(Axis(1));
    }
    // A piece stays in cache for all the models.
    let height = ((x.rows() << 15) / x.stored(0..x.rows()).max(1)).clamp(16, RUN_ROWS);
    let (models, mut all) = (intercepts.len(), zeros(x.rows() * intercepts.len()));
    all.par_chunks_mut(height * models).enumerate().for_each(|(piece, out)| {
        let piece = x.slice(piece * height..piece * height + out.len() / models);
        for (k, (&intercept, weights)) in
            intercepts.iter().zip(weights.chunks(x.columns())).enumerate()
        {
            out[k..]
                .iter_mut()
                .step_by(models)
                .zip(hypothesis(&piece, intercept, weights))
                .for_each(|(out, z)| *out = z);
        }
    });
    Array2::from_shape_vec((x.rows(), models), all).expect("made in this shape")
}

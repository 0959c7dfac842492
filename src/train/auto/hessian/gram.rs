//! A factor from the Gram matrix of the rows.

use super::{Hessian, SINGLE_EIGENVALUE, Scaled};
use crate::backend::Precision;
use crate::coordinates::Coordinates;
use crate::error::Result;
use crate::linalg::{Cholesky, norm, orthonormal_rows};
use crate::loss::Weighting;
use crate::parallel::pieces;
use crate::train::auto::dependence::Dependence;
use crate::train::auto::factor::Form;
use crate::train::auto::joint::Joint;
use crate::train::objective::Engine;
use ndarray::{Array1, Array2, ArrayRef2, Axis, s};

/// What is first added to the unit diagonal of a Hessian that is singular.
const MIN_DAMPING: f64 = 1e-14;
/// Damping changes no curvature by more than a few percent if the smallest is this many times as large.
const MIN_REGULAR_RATIO: f64 = 1e3;

impl Hessian<'_> {
    /// The cost's Hessian over the kept indices, scaled to a unit diagonal, and the scales. A scale that
    /// is 0 is taken as 1.
    fn gram(
        &self,
        engine: Engine,
        position: &Array1<f64>,
        weighting: Weighting,
    ) -> Result<(Array2<f64>, Array1<f64>)> {
        let (objective, kept, size) = (self.objective, &self.kept, self.objective.size());
        let Coordinates { shifts, penalties, .. } = &objective.coordinates;
        let of_sums = |sums: &ArrayRef2<f64>, rows: usize| {
            Array2::from_shape_fn((kept.len(), kept.len()), |(a, b)| {
                let (i, j) = (kept[a], kept[b]);
                (sums[[i, j]]
                    + shifts[i] * sums[[0, j]]
                    + shifts[j] * (sums[[i, 0]] + shifts[i] * sums[[0, 0]]))
                    / rows as f64
            })
        };
        let mut hessian = if let Some(sums) = objective.exact.known_curvature(objective.loss()) {
            of_sums(&sums, objective.rows())
        } else if objective.outputs() == 1 && kept.len() == objective.free.len() {
            let (model, backend) =
                (objective.coordinates.model(position), objective.reader(engine, self.rows()));
            of_sums(
                &backend.curvature(objective.loss(), &model, &self.rows, weighting)?,
                self.rows(),
            )
        } else {
            let precision =
                if engine == Engine::Fast { Precision::Single } else { Precision::Double };
            Joint { objective, engine, position, weighting }.hessian(&self.rows, kept, precision)?
        };
        hessian
            .diag_mut()
            .iter_mut()
            .zip(kept)
            .for_each(|(own, index)| *own += penalties[index % size]);
        if objective.outputs() > 1 && objective.problem.l1 == 0.0 {
            // Steps sum to zero over the classes, so the penalty need not resist any other.
            for (column, places) in self.in_every_block() {
                let share = penalties[column] / places.len() as f64;
                places.iter().for_each(|&a| places.iter().for_each(|&b| hessian[[a, b]] -= share));
            }
        }
        let scales =
            hessian.diag().mapv(|square| if square > 1e-300 { square.sqrt() } else { 1.0 });
        hessian /= &scales;
        hessian /= &scales.view().insert_axis(Axis(1));
        Ok((hessian, scales))
    }

    /// Each column that all the classes of softmax have kept, and its places among the kept indices.
    fn in_every_block(&self) -> impl Iterator<Item = (usize, Vec<usize>)> {
        let (size, outputs) = (self.objective.size(), self.objective.outputs());
        let places = move |column: usize| {
            (0..outputs)
                .map(|k| self.kept.binary_search(&(k * size + column)).ok())
                .collect::<Option<_>>()
        };
        let first = self.kept.iter().copied().take_while(move |&index| outputs > 1 && index < size);
        first.filter_map(move |column| Some((column, places(column)?)))
    }

    /// Adding one amount to all classes of a column changes nothing. This gives the first `most` of
    /// those directions a curvature of 1, which leaves the steps in all others alone.
    fn fix_gauge(&self, hessian: &mut Array2<f64>, scales: &Array1<f64>, most: usize) {
        for (_, places) in self.in_every_block().take(most) {
            let length = norm(&scales.select(Axis(0), &places));
            places.iter().for_each(|&a| {
                places
                    .iter()
                    .for_each(|&b| hessian[[a, b]] += scales[a] / length * (scales[b] / length))
            });
        }
    }

    /// Makes `hessian` regular along the directions that are known to change nothing.
    fn constrain(&self, hessian: &mut Array2<f64>, scales: &Array1<f64>) {
        self.fix_gauge(hessian, scales, usize::MAX);
        let Some(dependence) = self.dependence.as_ref().filter(|dependence| !dependence.is_empty())
        else {
            return;
        };
        for own in pieces(0..scales.len(), self.objective.free.len()) {
            let scales = scales.slice(s![own.clone()]).to_owned();
            // The gauge already settles a part of this null space, and constraints would conflict with it.
            let rows = if self.objective.outputs() > 1 {
                orthonormal_rows(&(dependence.directions() * &scales))
            } else {
                self.constraints(&scales)
            };
            ndarray::linalg::general_mat_mul(
                1.0,
                &rows.t(),
                &rows,
                1.0,
                &mut hessian.slice_mut(s![own.clone(), own]),
            );
        }
    }

    /// Under an L1 penalty: `hessian` with its intercepts' gauge fixed, and `damping` on the other entries' diagonal.
    fn whole(&self, hessian: &Array2<f64>, scales: &Array1<f64>, damping: f64) -> Option<Form> {
        let mut hessian = (self.objective.problem.l1 > 0.0).then(|| hessian.clone())?;
        self.fix_gauge(&mut hessian, scales, usize::from(self.objective.problem.intercept));
        for (entry, index) in hessian.diag_mut().into_iter().zip(&self.kept) {
            *entry += damping * f64::from(index % self.objective.size() > 0);
        }
        Some(Form::Whole { hessian, damping })
    }

    /// `None` if rounding in the Gram matrix could matter to its smallest eigenvalue.
    pub(super) fn factor_gram(
        &self,
        engine: Engine,
        position: &Array1<f64>,
        weighting: Weighting,
    ) -> Result<Option<Scaled>> {
        let (mut hessian, scales) = self.gram(engine, position, weighting)?;
        let mut least = if engine == Engine::Fast { SINGLE_EIGENVALUE } else { 1e-10f64 };
        let whole = self.whole(
            &hessian,
            &scales,
            if self.objective.outputs() > 1 { 0.1 * least } else { 0.0 },
        );
        self.constrain(&mut hessian, &scales);
        if self.dependence.is_none() {
            least = least.max(Dependence::largest_eigenvalue(self.objective));
        }
        let Some(cholesky) = Cholesky::new(hessian) else { return Ok(None) };
        let weakest = cholesky.weakest().0;
        let form = whole.unwrap_or(Form::Factored(cholesky));
        Ok((weakest > least).then_some(Scaled {
            form,
            scales,
            weakest,
            absorbed: None,
            is_regular: true,
        }))
    }

    pub(super) fn factor_damped(
        &mut self,
        position: &Array1<f64>,
        weighting: Weighting,
    ) -> Result<Scaled> {
        // A sample may be singular only for lack of some rare rows.
        self.widen();
        let (plain, scales) = self.gram(Engine::Exact, position, weighting)?;
        let mut constrained = plain.clone();
        self.constrain(&mut constrained, &scales);
        // If it has overflowed, the line search must make do with the gradient.
        let (cholesky, damping) =
            Cholesky::with_damping(&constrained, MIN_DAMPING).unwrap_or_else(|| {
                (Cholesky::new(Array2::eye(scales.len())).expect("the identity is regular"), 1.0)
            });
        let weakest = cholesky.weakest().0;
        let form = self.whole(&plain, &scales, 10.0 * damping).unwrap_or(Form::Factored(cholesky));
        Ok(Scaled {
            form,
            scales,
            weakest,
            absorbed: None,
            is_regular: weakest > MIN_REGULAR_RATIO * damping,
        })
    }
}

//! A factor from the rows themselves, where their Gram matrix would lose too many digits.

use super::{Hessian, Scaled};
use crate::error::Result;
use crate::linalg::{Cholesky, column_norms, norm, null_space};
use crate::loss::Weighting;
use crate::train::auto::dependence::{self, Dependence};
use crate::train::auto::exact_gram::{self, Absorbed};
use crate::train::auto::factor::{Form, scatter};
use crate::train::auto::scan;
use ndarray::{Array1, Array2, Axis, concatenate};

/// A direction of the scaled rows with a smaller singular value is frozen.
const MIN_SINGULAR_VALUE: f64 = 1e-11;
/// The singular value that is added in every direction, which is about the factorisation's rounding error.
const FLOOR: f64 = 1e-15;

/// Pivoting keeps QR from working in blocks, so it falls behind Cholesky by a factor 1 for each this many columns.
const COLUMNS_PER_CHOLESKY: f64 = 48.0;

impl Hessian<'_> {
    pub(super) fn factor_rows(
        &mut self,
        model: &Array1<f64>,
        weighting: Weighting,
    ) -> Result<Scaled> {
        let objective = self.objective;
        let kept = &self.kept;
        let weights = Some((model, weighting));
        let kept_fraction = kept.len() as f64 / objective.parameters() as f64;
        self.orthogonal_work += kept_fraction.powi(3) * kept.len() as f64 / COLUMNS_PER_CHOLESKY;
        let (data, absorbed) = match &self.levels[..] {
            [] => (scan::root(objective, &self.rows, weights)?, None),
            levels => exact_gram::root(objective, &self.rows, weights, kept, levels)
                .map(|(root, absorbed)| (root, Some(absorbed)))?,
        };
        let penalties = objective.coordinates.penalties.select(Axis(0), kept);
        let root = concatenate![Axis(0), data, Array2::from_diag(&penalties.sqrt())];
        let lengths = absorbed.as_ref().map_or_else(
            || column_norms(&root),
            |absorbed| (absorbed.lengths.pow2() + penalties).sqrt(),
        );
        let scales = lengths.mapv(|length| if length > 1e-150 { length } else { 1.0 });
        let mut root = root / &scales;
        if absorbed.is_none() {
            root = concatenate![Axis(0), root, self.constraints(&scales)];
        }

        // Rows far on their own side have no curvature left. A direction that moves only such rows
        // is singular without being collinear, and is frozen: its gradient is rounding. Beside an absorbed
        // category, collinear directions are found and frozen here too.
        let mut is_regular = absorbed.as_ref().is_none_or(Absorbed::is_regular);
        let mut thresholds = Vec::new();
        if !objective.loss().is_quadratic() || absorbed.is_some() {
            thresholds.push(MIN_SINGULAR_VALUE);
        }
        if absorbed.is_some() && dependence::uses_single_precision(objective) {
            thresholds.push(dependence::MAX_SINGLE_SPREAD);
        }
        let mut dependence = Dependence::none(objective);
        for threshold in thresholds {
            let singular = null_space(&root, &Array1::from_elem(kept.len(), threshold));
            let collinear = match absorbed.as_ref().filter(|_| objective.problem.l2 == 0.0) {
                Some(absorbed) => self.verify_collinear(&(&singular / &scales), absorbed)?,
                None => vec![None; singular.nrows()],
            };
            for (vector, direction) in singular.outer_iter().zip(collinear) {
                if direction.is_some() || threshold == MIN_SINGULAR_VALUE {
                    root.push_row((&vector / norm(&vector)).view()).expect("the sizes match");
                    is_regular &= direction.is_some();
                }
                direction.inspect(|direction| dependence.add_direction(direction));
            }
        }
        let floor = Array2::eye(kept.len()) * FLOOR;
        let cholesky = Cholesky::from_root(&concatenate![Axis(0), root, floor]);
        let weakest = cholesky.weakest().0;
        is_regular &= weakest.sqrt() > 100.0 * FLOOR;
        self.dependence.get_or_insert(dependence);
        Ok(Scaled { form: Form::Factored(cholesky), scales, weakest, absorbed, is_regular })
    }

    /// For each of `vectors` over the kept indices: its direction over all free ones, if that changes no z.
    fn verify_collinear(
        &self,
        vectors: &Array2<f64>,
        absorbed: &Absorbed,
    ) -> Result<Vec<Option<Array1<f64>>>> {
        let objective = self.objective;
        let mut candidates = Dependence::none(objective);
        for vector in vectors.outer_iter() {
            let mut direction = scatter(&vector, &self.kept, objective.size());
            absorbed.complete(&mut direction, &vector.to_owned(), None);
            candidates.add_direction(&direction.select(Axis(0), &objective.free));
        }
        dependence::verify_in_every_row(objective, candidates.directions())
    }
}

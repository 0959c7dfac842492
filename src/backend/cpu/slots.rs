//! The weights and the gradients of the sparse columns during a pass.
//!
//! A column's slot holds its weights for a team of models, and then their gradients. So an entry costs
//! the team one cache line, which the load for the hypothesis fetches for the store to the gradient.

use std::array::from_fn;
use std::ops::Range;

use super::kernels::TEAM;
use super::sparse::Centred;
use crate::aligned::Aligned;
use crate::float::Float;

pub(super) struct Slots {
    /// The models in a team, of which the last may have fewer.
    team: usize,
    columns: usize,
    /// By team, and then by column.
    values: Aligned<f64>,
}

impl Slots {
    /// With the `weight` of each model and column, and no gradient yet.
    pub fn new(models: usize, columns: usize, weight: impl Fn(usize, usize) -> f64) -> Self {
        let team = if models == 1 { 1 } else { TEAM };
        let mut slots = Self {
            team,
            columns,
            values: Aligned::zeros(2 * models.next_multiple_of(team) * columns),
        };
        for model in 0..models {
            let first = slots.first_of(model);
            (0..columns)
                .for_each(|column| slots.values[first + 2 * team * column] = weight(model, column));
        }
        slots
    }

    fn first_of(&self, model: usize) -> usize {
        2 * self.team * self.columns * (model / self.team) + model % self.team
    }

    /// One model's gradient.
    pub fn gradient(&self, model: usize) -> impl Iterator<Item = f64> {
        self.values
            .iter()
            .skip(self.first_of(model) + self.team)
            .step_by(2 * self.team)
            .take(self.columns)
            .copied()
    }

    /// Adds the products of `rows` to the `z` of each of `models`.
    #[inline(always)]
    pub fn add_hypothesis<M, T: Float>(
        &self,
        sparse: Centred<'_>,
        rows: Range<usize>,
        models: &mut [M],
        z: impl Fn(&mut M) -> &mut [T],
    ) {
        #[inline(always)]
        fn add<M, T: Float, const W: usize>(
            slots: &[f64],
            sparse: Centred<'_>,
            rows: Range<usize>,
            team: &mut [M],
            z: impl Fn(&mut M) -> &mut [T],
        ) {
            let slots = slots.as_chunks::<W>().0.as_chunks::<2>().0;
            sparse.products(
                rows,
                |column| slots[column][0],
                |row, sums| {
                    team.iter_mut().zip(sums).for_each(|(model, sum)| z(model)[row] += T::of(sum))
                },
            );
        }
        for (slots, team) in
            self.values.chunks(2 * self.team * self.columns).zip(models.chunks_mut(self.team))
        {
            if self.team == 1 {
                add::<M, T, 1>(slots, sparse, rows.clone(), team, &z)
            } else {
                add::<M, T, TEAM>(slots, sparse, rows.clone(), team, &z)
            }
        }
    }

    /// Adds `rows` times the `residuals` of each of `models` to its gradient.
    #[inline(always)]
    pub fn add_gradient<M, T: Float>(
        &mut self,
        sparse: Centred<'_>,
        rows: Range<usize>,
        models: &[M],
        residuals: impl Fn(&M) -> &[T],
    ) {
        #[inline(always)]
        fn add<M, T: Float, const W: usize>(
            slots: &mut [f64],
            sparse: Centred<'_>,
            rows: Range<usize>,
            team: &[M],
            residuals: impl Fn(&M) -> &[T],
        ) {
            let slots = slots.as_chunks_mut::<W>().0.as_chunks_mut::<2>().0;
            let factors = |row: usize| {
                from_fn::<f64, W, _>(|m| {
                    team.get(m).map_or(0.0, |model| residuals(model)[row].wide())
                })
            };
            sparse.scatter(rows, factors, |column, value, factors| {
                let gradient = &mut slots[column][1];
                *gradient = from_fn(|m| gradient[m] + value * factors[m]);
            });
        }
        for (slots, team) in
            self.values.chunks_mut(2 * self.team * self.columns).zip(models.chunks(self.team))
        {
            if self.team == 1 {
                add::<M, T, 1>(slots, sparse, rows.clone(), team, &residuals)
            } else {
                add::<M, T, TEAM>(slots, sparse, rows.clone(), team, &residuals)
            }
        }
    }
}

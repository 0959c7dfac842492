//! Scheduled first-order steps: what the host hands a back end, and the textbook way to run them.
//!
//! A back end knows no update rule or schedule by name. The host turns them into one [`Step`] of
//! numbers for each step.

use std::ops::Range;

use ndarray::{Array1, Axis};

use super::Backend;
use crate::aligned::Aligned;
use crate::coordinates::{Coordinates, Sums};
use crate::data::{Order, Rows};
use crate::error::Result;
use crate::float::Float;
use crate::loss::Criterion;
use crate::parallel::pieces;

/// One step. With g the gradient, each coordinate does
///
/// ```text
/// first  := momentum·first + g
/// second := memory·second + g²
/// r      := the coordinate's rate × `rate`, over √(weight·second) + ε if `weight` is not 0
/// p      := p − r·(direct·g + carry·first)
/// ```
///
/// An L1 penalty then adds to g whichever of its subgradients brings p closest to 0: a proximal step
/// that has the right fixed point under any momentum.
///
/// Past r·penalty = 1 the penalty alone would throw a coefficient across zero, as it does on a
/// column with a tiny scale. So r is held to `ceiling` / penalty, which leaves the optimum alone.
/// Twin: `shaders/rule.wgsl`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub rate: f64,
    /// What the mean loss's gradient counts for in g. Usually 1.
    pub trust: f64,
    pub momentum: f64,
    pub direct: f64,
    pub carry: f64,
    pub memory: f64,
    pub weight: f64,
    pub ceiling: f64,
}

/// What all the models of a descent share.
#[derive(Clone, Copy)]
pub(crate) struct Descent<'a> {
    pub loss: Criterion,
    pub coordinates: &'a Coordinates,
    /// Each coordinate's rate, for a learning rate of 1.
    pub rates: &'a Array1<f64>,
    pub epsilons: &'a Array1<f64>,
    pub steps: &'a [Step],
    /// Whether the runners' excursions are wanted. Otherwise they may be left out.
    pub averages: bool,
}

/// The batches of some steps of an epoch: consecutive runs of `size` positions of `order`, from
/// position `first` on. The epoch's last may be short.
#[derive(Clone, Copy)]
pub(crate) struct Batches {
    pub order: Order,
    pub first: usize,
    pub size: usize,
}

/// One model on its way down.
#[derive(Clone, Debug)]
pub(crate) struct Runner {
    pub learning_rate: f64,
    pub position: Array1<f64>,
    pub first: Array1<f64>,
    pub second: Array1<f64>,
    /// The sum of the positions after each step of the last call, less that before its first.
    pub excursions: Array1<f64>,
}

/// A [`Runner`] during a call, in the arithmetic of its back end.
pub(super) struct Working<T> {
    pub position: Aligned<T>,
    first: Aligned<T>,
    second: Aligned<T>,
    excursions: Aligned<T>,
    anchor: Aligned<T>,
    rates: Aligned<T>,
    epsilons: Aligned<T>,
    penalties: Aligned<T>,
    inverse_penalties: Aligned<T>,
    l1: Aligned<T>,
    /// Whether every step is just p := p − r·g, and nothing else is wanted of it.
    is_bare: bool,
}

impl Step {
    /// p := p − rate·g.
    pub const PLAIN: Self = Self {
        rate: 1.0,
        trust: 1.0,
        momentum: 0.0,
        direct: 1.0,
        carry: 0.0,
        memory: 0.0,
        weight: 0.0,
        ceiling: 1.0,
    };

    /// Whether it has no momentum and no divisor.
    pub(super) fn is_plain(&self) -> bool {
        (self.momentum, self.direct, self.carry, self.weight) == (0.0, 1.0, 0.0, 0.0)
    }

    /// Where this step takes a coordinate. `ADAPTIVE` is whether `weight` is above 0.
    #[inline(always)]
    pub(super) fn take<T: Float, const ADAPTIVE: bool>(
        &self,
        position: T,
        gradient: T,
        (first, second): (&mut T, &mut T),
        [rate, epsilon, inverse_penalty, l1]: [T; 4],
    ) -> T {
        *first = T::of(self.momentum) * *first + gradient;
        let mut rate = rate * T::of(self.rate);
        if ADAPTIVE {
            *second = T::of(self.memory) * *second + gradient * gradient;
            rate /= (T::of(self.weight) * *second).sqrt() + epsilon + T::of(1e-30);
        }
        let most = T::of(self.ceiling) * inverse_penalty;
        rate = if rate > most { most } else { rate };
        let moved = position - rate * (T::of(self.direct) * gradient + T::of(self.carry) * *first);
        let reach = rate * T::of(self.direct + self.carry);
        let pulled = if moved > reach * l1 {
            reach * l1
        } else if moved < -reach * l1 {
            -reach * l1
        } else {
            moved
        };
        if self.momentum > 0.0 {
            *first += pulled / (reach + T::of(1e-30));
        }
        moved - pulled
    }
}

impl Batches {
    /// The positions that `steps` steps cover.
    pub fn positions(&self, steps: usize) -> Range<usize> {
        self.first..(self.first + steps * self.size).min(self.order.rows as usize)
    }
}

impl Runner {
    pub fn new(learning_rate: f64, position: Array1<f64>) -> Self {
        let [first, second, excursions] = [(); 3].map(|()| Array1::zeros(position.len()));
        Self { learning_rate, position, first, second, excursions }
    }

    fn of_vectors(
        learning_rate: f64,
        vector: impl FnMut(fn(&Self) -> &Array1<f64>) -> Array1<f64>,
    ) -> Self {
        let fields: [fn(&Self) -> &Array1<f64>; 4] =
            [|own| &own.position, |own| &own.first, |own| &own.second, |own| &own.excursions];
        let [position, first, second, excursions] = fields.map(vector);
        Self { learning_rate, position, first, second, excursions }
    }

    /// A copy of these `indices`.
    pub fn part(&self, indices: Range<usize>) -> Self {
        Self::of_vectors(self.learning_rate, |field| {
            field(self).slice(ndarray::s![indices.clone()]).to_owned()
        })
    }

    /// `parts`, one after another.
    pub fn join(parts: &[Self]) -> Self {
        Self::of_vectors(parts[0].learning_rate, |field| {
            parts.iter().flat_map(field).copied().collect()
        })
    }
}

impl<T: Float> Working<T> {
    /// With every vector cut to `length`, or padded to it by zeros.
    pub fn new(descent: &Descent<'_>, runner: &Runner, length: usize) -> Self {
        let narrow = |values: &Array1<f64>| Aligned::padded(values, length);
        Self {
            position: narrow(&runner.position),
            first: narrow(&runner.first),
            second: narrow(&runner.second),
            excursions: Aligned::zeros(length),
            anchor: narrow(&runner.position),
            rates: narrow(&(descent.rates * runner.learning_rate)),
            inverse_penalties: narrow(&descent.coordinates.penalties.recip()),
            epsilons: narrow(descent.epsilons),
            l1: narrow(&descent.coordinates.l1.mapv(|l1| l1.min(T::LARGEST))),
            penalties: narrow(
                &descent.coordinates.penalties.mapv(|penalty| penalty.min(T::LARGEST)),
            ),
            is_bare: false,
        }
    }

    /// The same for steps on batches, where one without momentum is never followed by one with it.
    pub fn for_batches(descent: &Descent<'_>, runner: &Runner, length: usize) -> Self {
        let Coordinates { penalties, l1, .. } = descent.coordinates;
        let decays = descent.rates.iter().zip(penalties).map(|(rate, penalty)| rate * penalty);
        let decay = runner.learning_rate * decays.fold(0.0, f64::max);
        let is_bare = !descent.averages
            && l1.iter().all(|&l1| l1 == 0.0)
            && descent.steps.iter().all(|step| step.is_plain() && step.rate * decay < step.ceiling);
        Self { is_bare, ..Self::new(descent, runner, length) }
    }

    /// Takes a step, where `sums` over `rows` rows give the mean loss's gradient, and clears them.
    #[inline(always)]
    pub fn advance(&mut self, step: &Step, sums: &mut [T], rows: usize) {
        #[inline(always)]
        #[allow(clippy::too_many_arguments)] // Separate slices tell the compiler that none overlap.
        fn each<T: Float, const ADAPTIVE: bool>(
            step: &Step,
            share: T,
            sums: &mut [T],
            position: &mut [T],
            first: &mut [T],
            second: &mut [T],
            excursions: &mut [T],
            fixed: [&[T]; 6],
        ) {
            let length = sums.len();
            // With every length in sight there are no bounds checks, which would force a scalar tail.
            let [anchor, rates, epsilons, penalties, inverse_penalties, l1] = fixed;
            let l1 = &l1[..length];
            let (anchor, rates, epsilons) =
                (&anchor[..length], &rates[..length], &epsilons[..length]);
            let (penalties, inverse_penalties) =
                (&penalties[..length], &inverse_penalties[..length]);
            let (position, excursions) = (&mut position[..length], &mut excursions[..length]);
            let (first, second) = (&mut first[..length], &mut second[..length]);

            for j in 0..length {
                let gradient = std::mem::take(&mut sums[j]) * share + penalties[j] * position[j];
                let limits = [rates[j], epsilons[j], inverse_penalties[j], l1[j]];
                position[j] = step.take::<T, ADAPTIVE>(
                    position[j],
                    gradient,
                    (&mut first[j], &mut second[j]),
                    limits,
                );
                excursions[j] += position[j] - anchor[j];
            }
        }
        let Self {
            position,
            first,
            second,
            excursions,
            anchor,
            rates,
            epsilons,
            penalties,
            inverse_penalties,
            l1,
            is_bare,
        } = self;
        let (share, fixed) = (
            T::of(step.trust / rows as f64),
            [&anchor[..], rates, epsilons, penalties, inverse_penalties, l1],
        );
        if *is_bare {
            // Four arrays in place of ten stay in the first-level cache for longer rows.
            let (rate, own) = (T::of(step.rate), position.iter_mut().zip(sums));
            for ((position, sum), (&own_rate, &penalty)) in own.zip(rates.iter().zip(&**penalties))
            {
                *position -= own_rate * rate * (std::mem::take(sum) * share + penalty * *position);
            }
        } else if step.weight > 0.0 {
            each::<T, true>(step, share, sums, position, first, second, excursions, fixed);
        } else {
            each::<T, false>(step, share, sums, position, first, second, excursions, fixed);
        }
    }

    pub fn store(&self, runner: &mut Runner) {
        let Runner { position, first, second, excursions, .. } = runner;
        for (wide, own) in [position, first, second, excursions].into_iter().zip([
            &self.position,
            &self.first,
            &self.second,
            &self.excursions,
        ]) {
            wide.iter_mut().zip(own.iter()).for_each(|(wide, own)| *wide = own.wide());
        }
    }
}

/// Steps in f64 on the host. `sums_at` gives the next step's sums at some models, and their rows. Returns,
/// for each runner, the cost on those rows before each step.
pub(super) fn on_host(
    descent: &Descent<'_>,
    runners: &mut [Runner],
    mut sums_at: impl FnMut(&[Array1<f64>]) -> Result<(Vec<Sums>, usize)>,
) -> Result<Vec<Vec<f64>>> {
    let coordinates = descent.coordinates;
    let mut working: Vec<_> = runners
        .iter()
        .map(|runner| Working::<f64>::new(descent, runner, runner.position.len()))
        .collect();
    let mut costs = vec![Vec::new(); runners.len()];
    for step in descent.steps {
        let positions: Vec<_> =
            working.iter().map(|state| Array1::from(state.position.to_vec())).collect();
        let models: Vec<_> = positions.iter().map(|position| coordinates.model(position)).collect();
        let (sums, rows) = sums_at(&models)?;
        for (((state, costs), sums), position) in
            working.iter_mut().zip(&mut costs).zip(sums).zip(positions)
        {
            let mut gradient = coordinates.loss_gradient(&sums).to_vec();
            costs.push(coordinates.point(position, sums, rows).cost);
            state.advance(step, &mut gradient, rows);
        }
    }
    working.iter().zip(runners).for_each(|(state, runner)| state.store(runner));
    Ok(costs)
}

/// Mini-batch steps as the textbook has them: fetch a batch, and take its gradient.
pub(super) fn in_batches(
    backend: &(impl Backend + ?Sized),
    descent: &Descent<'_>,
    batches: &Batches,
    runners: &mut [Runner],
) -> Result<()> {
    let mut positions = pieces(batches.positions(descent.steps.len()), batches.size);
    let sums_at = |models: &[Array1<f64>]| {
        let mut rows: Vec<usize> =
            positions.next().into_iter().flatten().map(|at| batches.order.row(at)).collect();
        rows.sort_unstable();
        let block = backend.gather(&Rows::Listed(rows))?;
        let design = block.design();
        let sums = models
            .chunks(descent.loss.outputs)
            .flat_map(|model| super::reference::sums(&design, &block, descent.loss, model));
        Ok((sums.collect(), design.len_of(Axis(0))))
    };
    on_host(descent, runners, sums_at).map(drop)
}

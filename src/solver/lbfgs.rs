//! L-BFGS directions on top of a preconditioner.

use std::collections::VecDeque;

use ndarray::{Array1, ArrayRef1};

use crate::coordinates::Point;

/// The steps that are remembered.
const MEMORY: usize = 24;
/// Where they would hold more values than this, fewer are, down to a quarter.
const MOST_VALUES: usize = 1 << 23;

/// A step s, the change y in the gradient over it, and s·y.
struct Pair {
    step: Array1<f64>,
    change: Array1<f64>,
    product: f64,
}

/// What recent steps have shown about the curvature.
#[derive(Default)]
pub(crate) struct Lbfgs {
    pairs: VecDeque<Pair>,
}

impl Lbfgs {
    pub fn remember(&mut self, from: &Point, to: &Point) {
        let (step, change) = (&to.position - &from.position, &to.gradient - &from.gradient);
        let product = step.dot(&change);
        // A convex cost makes this positive. Where it is not, rounding has taken over.
        if product > 0.0 {
            self.pairs.truncate((MOST_VALUES / (2 * step.len())).clamp(MEMORY / 4, MEMORY) - 1);
            self.pairs.push_front(Pair { step, change, product });
        }
    }

    pub fn forget(&mut self) {
        self.pairs.clear();
    }

    /// Keeps only the latest steps, back to the last whose s·y, about twice its fall, was over `limit`.
    pub fn keep_small(&mut self, limit: f64) {
        self.pairs.truncate(self.pairs.iter().take_while(|pair| pair.product <= limit).count());
    }

    /// What the steps have shown of these `indices` alone.
    pub fn within(&self, indices: &[usize]) -> Self {
        let part = |pair: &Pair| {
            let [step, change] = [&pair.step, &pair.change]
                .map(|whole| indices.iter().map(|&index| whole[index]).collect::<Array1<f64>>());
            // A step that lay mostly elsewhere would mislead.
            let product = step.dot(&change);
            (product > 0.1 * pair.product).then_some(Pair { step, change, product })
        };
        Self { pairs: self.pairs.iter().filter_map(part).collect() }
    }

    /// The factor by which `precondition` misjudged the length of the last step.
    pub fn calibration(&self, precondition: impl Fn(&ArrayRef1<f64>) -> Array1<f64>) -> f64 {
        let ratio = |pair: &Pair| pair.product / pair.change.dot(&precondition(&pair.change));
        self.pairs.front().map_or(1.0, ratio)
    }

    /// −H⁻¹·`gradient` by the two-loop recursion, where H⁻¹ is `precondition` corrected by the
    /// remembered steps.
    pub fn direction(
        &self,
        gradient: &ArrayRef1<f64>,
        precondition: impl Fn(&ArrayRef1<f64>) -> Array1<f64>,
    ) -> Array1<f64> {
        let mut rest = -gradient;
        let mut shares = Vec::with_capacity(self.pairs.len());
        for pair in &self.pairs {
            let share = pair.step.dot(&rest) / pair.product;
            rest.scaled_add(-share, &pair.change);
            shares.push(share);
        }
        let mut direction = precondition(&rest);
        for (pair, share) in self.pairs.iter().zip(shares).rev() {
            let correction = share - pair.change.dot(&direction) / pair.product;
            direction.scaled_add(correction, &pair.step);
        }
        direction
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    #[test]
    fn conjugate_steps_give_newtons_direction() {
        let curvatures = array![2.0, 50.0];
        let at = |position: Array1<f64>| Point {
            gradient: &position * &curvatures,
            cost: 0.0,
            position,
        };
        let mut lbfgs = Lbfgs::default();
        lbfgs.remember(&at(array![0.0, 0.0]), &at(array![1.0, 0.0]));
        lbfgs.remember(&at(array![1.0, 0.0]), &at(array![1.0, 3.0]));
        let direction = lbfgs.direction(&at(array![1.0, 3.0]).gradient, |g| g.to_owned());
        assert!((direction + array![1.0, 3.0]).iter().all(|error| error.abs() < 1e-12));
    }
}

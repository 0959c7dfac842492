//! A line search for convex costs that usually takes its first trial.

use ndarray::Array1;

use crate::coordinates::Point;

/// The share of the fall that the starting slope promises which a step must deliver.
const SUFFICIENT_FALL: f64 = 0.05;

/// A step that leaves more than this share of the slope fell short. Newton's step leaves 1/e on an
/// exponential tail.
const SHORT: f64 = 0.3;

/// A step that has shrunk, and leaves more than this share, stopped before whatever bends the cost.
const UNBENT: f64 = 0.8;
const MOST_TRIALS: usize = 40;

pub(crate) struct LineSearch<'a> {
    from: &'a Point,
    direction: &'a Array1<f64>,
    /// The derivative along the direction at the start, which is negative.
    slope: f64,
    /// What the full step adds to an L1 penalty. No shorter one adds more than its share of that.
    l1_change: f64,
    /// Costs that differ by less than this cannot be told apart.
    noise: f64,
    /// The length to try if the full step falls short.
    stretch: Option<f64>,
    length: f64,
    trials: usize,
    /// The full step, while the stretched one is tried.
    fallback: Option<Point>,
    /// The shortest length that failed, and the longest that stopped before the bend, with its point.
    too_long: f64,
    too_short: Option<(Point, f64)>,
}

pub(crate) enum Verdict {
    /// Evaluate [`LineSearch::proposal`] again.
    Again,
    /// The point reached, and the multiple of the direction that led there.
    Accept(Point, f64),
    /// No step along this direction measurably helps.
    Stuck,
}

impl<'a> LineSearch<'a> {
    pub fn new(
        from: &'a Point,
        direction: &'a Array1<f64>,
        l1_change: f64,
        noise: f64,
        stretch: Option<f64>,
    ) -> Self {
        let slope = from.gradient.dot(direction) + l1_change;
        Self {
            from,
            direction,
            slope,
            l1_change,
            noise,
            stretch,
            length: 1.0,
            trials: 0,
            fallback: None,
            too_long: 0.0,
            too_short: None,
        }
    }

    pub fn proposal(&self) -> Array1<f64> {
        &self.from.position + self.length * self.direction
    }

    pub fn tell(&mut self, trial: Point) -> Verdict {
        self.trials += 1;
        let slope = trial.gradient.dot(self.direction) + self.l1_change;
        if let Some(full) = self.fallback.take() {
            // By convexity the extra way raised the cost by at most its length times this slope.
            let harmless = slope * (self.length - 1.0) <= -SUFFICIENT_FALL * self.slope;
            let better = trial.cost < full.cost - self.noise
                || (harmless && trial.cost <= full.cost + self.noise);
            return if better {
                Verdict::Accept(trial, self.length)
            } else {
                Verdict::Accept(full, 1.0)
            };
        }

        let (rise, promised) = (trial.cost - self.from.cost, -self.slope * self.length);
        let resolved = promised > self.noise || rise > self.noise;
        // Once the cost stops resolving, slopes still do: on a parabola, the cost has fallen as long
        // as the slope has not turned into its opposite.
        let good =
            if resolved { rise <= -SUFFICIENT_FALL * promised } else { slope <= -0.9 * self.slope };
        let good = good && trial.cost.is_finite() && slope.is_finite();
        if !good {
            self.too_long = self.length;
        } else if resolved && self.too_long > 0.0 && slope < UNBENT * self.slope {
            self.too_short = Some((trial, self.length));
        } else {
            let short = self.trials == 1 && slope < SHORT * self.slope;
            let Some(stretch) = self.stretch.filter(|_| short) else {
                return Verdict::Accept(trial, self.length);
            };
            (self.fallback, self.length) = (Some(trial), stretch);
            return Verdict::Again;
        }
        if let Some((point, length)) = self
            .too_short
            .take_if(|(_, length)| self.too_long < 1.01 * *length || self.trials >= MOST_TRIALS)
        {
            return Verdict::Accept(point, length);
        }
        if let Some((_, length)) = self.too_short {
            self.length = (length * self.too_long).sqrt();
            return Verdict::Again;
        }
        if self.trials == MOST_TRIALS || (!resolved && self.trials >= 3) {
            return Verdict::Stuck;
        }
        // The lowest point of the cubic through both costs and slopes, or of the parabola through
        // the slopes alone.
        let share = if resolved {
            let (first, last) = (-promised, slope * self.length);
            let bend = first + last - 3.0 * rise;
            let root = (bend * bend - first * last).sqrt();
            1.0 - (last + root - bend) / (last - first + 2.0 * root)
        } else {
            self.slope / (self.slope - slope)
        };
        self.length *= if share.is_finite() { share.clamp(0.01, 0.6) } else { 0.01 };
        Verdict::Again
    }
}

#[cfg(test)]
mod tests {
    use ndarray::array;

    use super::*;

    /// Searches from 0 along `direction` on a function that gives its value and derivative.
    fn search(
        f: impl Fn(f64) -> (f64, f64),
        direction: f64,
        noise: f64,
        stretch: Option<f64>,
    ) -> f64 {
        let at = |position: Array1<f64>| {
            let (cost, slope) = f(position[0]);
            Point { position, cost, gradient: array![slope] }
        };
        let (from, direction) = (at(array![0.0]), array![direction]);
        let mut search = LineSearch::new(&from, &direction, 0.0, noise, stretch);
        loop {
            match search.tell(at(search.proposal())) {
                Verdict::Again => {}
                Verdict::Accept(point, _) => return point.position[0],
                Verdict::Stuck => return 0.0,
            }
        }
    }

    fn parabola(x: f64) -> (f64, f64) {
        (0.5 * (x - 1.0) * (x - 1.0), x - 1.0)
    }

    #[test]
    fn an_overlong_step_shrinks_to_the_minimum() {
        assert!((search(parabola, 10.0, 0.0, None) - 1.0).abs() < 1e-12);
    }

    #[test]
    fn a_step_that_overflows_shrinks() {
        let walled = |x: f64| if x > 2.0 { (f64::NAN, f64::NAN) } else { parabola(x) };
        assert!((0.0..2.0).contains(&search(walled, 1e6, 0.0, None)));
    }

    #[test]
    fn a_step_that_has_shrunk_still_reaches_a_sharp_bend() {
        let hinged =
            |x: f64| (500.0 * (x - 1.0).max(0.0).powi(2) - x, 1000.0 * (x - 1.0).max(0.0) - 1.0);
        assert!((0.99..1.05).contains(&search(hinged, 1e5, 0.0, None)));
    }

    #[test]
    fn slopes_decide_where_the_cost_is_flat() {
        assert!((search(|x| (7.0, x - 1.0), 4.0, 100.0, None) - 1.0).abs() < 1e-12);
    }

    #[test]
    fn a_stretch_is_kept_only_where_it_helps() {
        assert_eq!(search(|x| ((-x).exp(), -(-x).exp()), 1.0, 0.0, Some(20.0)), 20.0);
        assert_eq!(search(parabola, 0.5, 0.0, Some(20.0)), 0.5);
    }
}

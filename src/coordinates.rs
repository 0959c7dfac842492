//! The coordinates that solvers move in, and the one place where sums become a cost.

use ndarray::{Array1, ArrayRef1};

/// What a back end adds up over the rows for one model (b, w), where z = b + w·u.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Sums {
    pub loss: f64,
    /// Σ slope·[1, u].
    pub gradient: Array1<f64>,
}

impl Sums {
    /// Adds the sums of more rows.
    pub fn add_all(mut all: Vec<Self>, more: Vec<Self>) -> Vec<Self> {
        for (sums, more) in all.iter_mut().zip(more) {
            sums.loss += more.loss;
            sums.gradient += &more.gradient;
        }
        all
    }
}

/// A position with the cost and the gradient there.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub position: Array1<f64>,
    pub cost: f64,
    pub gradient: Array1<f64>,
}

impl Point {
    /// The point of a model with several outputs, from those of its `parts`.
    pub fn join(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 {
            return parts.remove(0);
        }
        let whole =
            |part: fn(&Self) -> &Array1<f64>| parts.iter().flat_map(part).copied().collect();
        Self {
            position: whole(|point| &point.position),
            gradient: whole(|point| &point.gradient),
            cost: parts.iter().map(|point| point.cost).sum(),
        }
    }
}

/// A position p stands for the hypothesis z = p₀ + Σ pⱼ·(uⱼ + shiftⱼ). The shifts move the origin
/// of the features without touching the stored values: to their means, or back to the raw zero.
/// Index 0 is the intercept, whose shift and penalty are 0.
#[derive(Clone, Debug)]
pub(crate) struct Coordinates {
    pub shifts: Array1<f64>,
    /// The cost includes Σ penaltyⱼ·pⱼ² / 2.
    pub penalties: Array1<f64>,
    /// And Σ l1ⱼ·|pⱼ|, which a [`Point`]'s gradient leaves out.
    pub l1: Array1<f64>,
}

impl Coordinates {
    /// The back end's (b, w) for a position.
    pub fn model(&self, position: &ArrayRef1<f64>) -> Array1<f64> {
        let mut model = position.to_owned();
        model[0] += self.shifts.dot(position);
        model
    }

    /// The gradient of the summed loss by a position.
    pub fn loss_gradient(&self, sums: &Sums) -> Array1<f64> {
        &sums.gradient + &self.shifts * sums.gradient[0]
    }

    /// The cost and gradient at `position`, from the sums over `rows` rows.
    /// Twin: `shaders/update.wgsl`.
    pub fn point(&self, position: Array1<f64>, sums: Sums, rows: usize) -> Point {
        let pull = &self.penalties * &position;
        let cost = sums.loss / rows as f64
            + 0.5 * pull.dot(&position)
            + self.l1.iter().zip(&position).map(|(l1, p)| l1 * p.abs()).sum::<f64>();
        Point { cost, gradient: self.loss_gradient(&sums) / rows as f64 + pull, position }
    }
}

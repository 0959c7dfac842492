//! Synthetic data with known coefficients. Twin: `shaders/generate.wgsl`.
//!
//! In each row, with f and every eⱼ standard normal,
//!
//! ```text
//! vⱼ = √ρ·f + √(1 − ρ)·eⱼ        xⱼ = scaleⱼ·vⱼ + meanⱼ        z = b + Σ βⱼ·vⱼ
//! ```
//!
//! | Loss | Target |
//! |---|---|
//! | squared, Huber | z plus normal noise, or for Huber logistic noise with one row in 20 ten times as far off |
//! | logistic, hinge, squared hinge | whether z plus logistic noise is positive |
//! | softmax | the class with the largest sₖ·z plus Gumbel noise, where sₖ runs evenly from −1 to 1 |
//! | Poisson, gamma, Tweedie | a draw with the mean exp(z), where the signal's deviation is 1/2 |
//!
//! A GPU makes the data for squared and logistic loss, and the host all else.

use std::ops::Range;

use fearless_simd::{Level, dispatch};
use ndarray::{Array1, Array2};
use rayon::prelude::*;

use super::{Data, MAX_COLUMNS, Names, Source, check_shape};
use crate::error::{Error, Result, require};
use crate::loss::{Loss, MAX_CLASSES};
use crate::memory::Budget;
use crate::rng::{self, Key};

/// The description of a synthetic data set. A seed gives the same `f32` values on every device,
/// to rounding.
///
/// ```
/// use schuss::{Loss, Synthetic};
/// let data = Synthetic::new(1000, 20).loss(Loss::Logistic).correlation(0.9).generate()?;
/// assert_eq!(data.features().rows(), 1000);
/// # Ok::<(), schuss::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Synthetic {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) loss: Loss,
    classes: usize,
    seed: u64,
    noise: f64,
    correlation: f64,
    scale_spread: f64,
    mean_spread: f64,
}

/// The numbers from which a device makes the data.
pub(crate) struct Recipe {
    pub key: Key,
    pub loss: Loss,
    pub classes: usize,
    pub noise: f32,
    /// √ρ.
    pub common_share: f32,
    /// √(1 − ρ).
    pub own_share: f32,
    pub intercept: f32,
    pub weights: Vec<f32>,
    pub scales: Vec<f32>,
    pub means: Vec<f32>,
}

/// The counter of a feature is (row, pair of columns). These stand in for the pair, or the row.
const SHARED_FACTOR: u32 = u32::MAX;
const NOISE: u32 = u32::MAX - 1;
const COLUMN_SETTINGS: u32 = u32::MAX;

impl Synthetic {
    /// `rows` rows of `columns` independent standard normal features, for squared loss.
    pub fn new(rows: usize, columns: usize) -> Self {
        Self {
            rows,
            columns,
            loss: Loss::Squared,
            classes: 3,
            seed: 0,
            noise: 1.0,
            correlation: 0.0,
            scale_spread: 1.0,
            mean_spread: 0.0,
        }
    }

    /// The loss whose model makes the targets. Default: squared.
    pub fn loss(self, loss: Loss) -> Self {
        Self { loss, ..self }
    }

    /// The classes of softmax. Default: 3.
    pub fn classes(self, classes: usize) -> Self {
        Self { classes, ..self }
    }

    /// Default: 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The scale of the noise, where the signal's standard deviation is 2. A loss with a log link
    /// has noise of its own. Default: 1.
    pub fn noise(self, noise: f64) -> Self {
        Self { noise, ..self }
    }

    /// The correlation of every pair of features, from 0 to below 1. Default: 0.
    pub fn correlation(self, correlation: f64) -> Self {
        Self { correlation, ..self }
    }

    /// Standard deviations are drawn log-uniformly between 1/`spread` and `spread`. Default: 1.
    pub fn scale_spread(self, spread: f64) -> Self {
        Self { scale_spread: spread, ..self }
    }

    /// Means are drawn uniformly within `spread` standard deviations of 0. Default: 0.
    pub fn mean_spread(self, spread: f64) -> Self {
        Self { mean_spread: spread, ..self }
    }

    /// The true intercept and coefficients, in the columns' units: what a fit tends to as the
    /// rows grow. Logistic data without noise is separable, and only their direction holds, as it does
    /// for the hinge losses. A class of softmax has its [`multiple`](Self::multiples) of them.
    ///
    /// # Errors
    /// If a setting is out of range.
    pub fn truth(&self) -> Result<(f64, Vec<f64>)> {
        let recipe = self.recipe()?;
        let unit = if self.loss.has_classes() && self.noise > 0.0 { self.noise } else { 1.0 };
        let coefficients: Vec<f64> = (recipe.weights.iter().zip(&recipe.scales))
            .map(|(&weight, &scale)| f64::from(weight) / f64::from(scale) / unit)
            .collect();
        let at_means: f64 =
            coefficients.iter().zip(&recipe.means).map(|(c, &mean)| c * f64::from(mean)).sum();
        Ok((f64::from(recipe.intercept) / unit - at_means, coefficients))
    }

    /// What each output multiplies the [`truth`](Self::truth) by.
    pub fn multiples(&self) -> Vec<f64> {
        let classes = (0..self.classes).map(|class| multiple(class, self.classes).into());
        if self.loss == Loss::Softmax { classes.collect() } else { vec![1.0] }
    }

    pub(crate) fn suits_a_gpu(&self) -> bool {
        matches!(self.loss, Loss::Squared | Loss::Logistic)
    }

    /// Makes the data in host memory.
    ///
    /// # Errors
    /// If a setting is out of range, or the data does not fit in memory.
    pub fn generate(&self) -> Result<Data<'static>> {
        let (x, y) = self.recipe()?.generate(0..self.rows)?;
        Data::new(x, y)
    }

    pub(crate) fn recipe(&self) -> Result<Recipe> {
        check_shape(self.rows, self.columns, MAX_COLUMNS)?;
        let rho = self.correlation;
        let within = |name, value: f64, low: f64, high: f64| {
            require((low..=high).contains(&value), name, value, &format!("from {low} to {high:e}"))
        };
        let rows_fit = self.rows < COLUMN_SETTINGS as usize;
        require(rows_fit, "the number of synthetic rows", self.rows, "below 4,294,967,295")?;
        require((0.0..1.0).contains(&rho), "the correlation", rho, "from 0 to below 1")?;
        within("the noise", self.noise, 0.0, 1e12)?;
        within("the scale spread", self.scale_spread, 1.0, 1e12)?;
        within("the mean spread", self.mean_spread, 0.0, 1e6)?;

        require(
            !matches!(self.loss, Loss::Custom(_)),
            "the loss of synthetic data",
            self.loss.name(),
            "one of this crate's own",
        )?;
        require(
            (2..=MAX_CLASSES).contains(&self.classes),
            "the number of classes",
            self.classes,
            "from 2 to 1000",
        )?;
        let key = rng::key(self.seed);
        // Between −1 and 1, for each column.
        let draws = |setting: u32| {
            (0..self.columns as u32).map(move |column| {
                let bits = rng::threefry(key, [COLUMN_SETTINGS, 4 * column + setting])[0];
                2.0 * f64::from(rng::uniform(bits)) - 1.0
            })
        };
        // Var(Σ βⱼ·vⱼ) = ρ·(Σ βⱼ)² + (1 − ρ)·Σ βⱼ², which is brought to 4.
        let squares: f64 = draws(0).map(|weight| weight * weight).sum();
        let signal = (rho * draws(0).sum::<f64>().powi(2) + (1.0 - rho) * squares).sqrt()
            * if self.loss.has_log_link() { 4.0 } else { 1.0 };
        let scales: Vec<f64> = draws(1).map(|draw| self.scale_spread.powf(draw)).collect();
        let means = draws(2).zip(&scales).map(|(draw, scale)| draw * self.mean_spread * scale);
        Ok(Recipe {
            key,
            loss: self.loss,
            classes: self.classes,
            noise: self.noise as f32,
            common_share: rho.sqrt() as f32,
            own_share: (1.0 - rho).sqrt() as f32,
            intercept: 0.5,
            weights: draws(0).map(|weight| (2.0 * weight / signal) as f32).collect(),
            means: means.map(|mean| mean as f32).collect(),
            scales: scales.iter().map(|&scale| scale as f32).collect(),
        })
    }
}

/// Synthetic rows that are made whenever they are read.
pub(crate) struct Generated {
    recipe: Recipe,
    rows: usize,
    names: Names,
}

impl Generated {
    pub fn new(synthetic: &Synthetic, budget: Budget) -> Result<Self> {
        let (recipe, rows, columns) = (synthetic.recipe()?, synthetic.rows, synthetic.columns);
        budget.check_made(
            4.0 * rows as f64 * columns as f64,
            || format!("{rows} × {columns} values"),
            "use a smaller size",
        )?;
        Ok(Self { recipe, rows, names: Names::numbered(columns) })
    }
}

impl Source for Generated {
    fn rows(&self) -> usize {
        self.rows
    }

    fn names(&self) -> &Names {
        &self.names
    }

    fn bytes(&self, rows: Range<usize>) -> usize {
        rows.len() * (self.recipe.weights.len() + 1) * size_of::<f32>()
    }

    fn read(&self, rows: Range<usize>) -> Result<Data<'_>> {
        let (x, y) = self.recipe.generate(rows)?;
        Data::new(x, y)
    }

    fn granule(&self) -> usize {
        Recipe::LANES
    }
}

impl Recipe {
    /// Rows made together, one in each SIMD lane.
    const LANES: usize = 32;

    /// The features and targets of these rows.
    pub fn generate(&self, rows: Range<usize>) -> Result<(Array2<f32>, Array1<f32>)> {
        let shape = (rows.len(), self.weights.len());
        let zeros = |length: usize| {
            bytemuck::try_zeroed_vec::<f32>(length).map_err(|()| {
                Error::Data(format!(
                    "{} × {} values take {:.1} GB, which this machine cannot allocate; \
                     use a smaller size",
                    shape.0,
                    shape.1,
                    shape.0 as f64 * shape.1 as f64 * 4e-9
                ))
            })
        };
        let (mut x, mut y) = (zeros(shape.0.saturating_mul(shape.1))?, zeros(shape.0)?);
        let level = Level::new();
        let groups = x.par_chunks_mut(Self::LANES * shape.1).zip(y.par_chunks_mut(Self::LANES));
        groups.enumerate().for_each(|(group, (x, y))| {
            let first = (rows.start + group * Self::LANES) as u32;
            dispatch!(level, _simd => self.fill(first, x, y));
        });
        Ok((Array2::from_shape_vec(shape, x).expect("x was made in this shape"), y.into()))
    }

    /// Fills up to `LANES` rows, starting at row `first`.
    #[inline(always)]
    fn fill(&self, first: u32, x: &mut [f32], y: &mut [f32]) {
        let width = self.weights.len();
        let [factor, _] = self.normals(first, SHARED_FACTOR);
        let mut z = [self.intercept; Self::LANES];
        for pair in 0..width.div_ceil(2) {
            for (j, mut values) in (2 * pair..width).zip(self.normals(first, pair as u32)) {
                let (weight, scale, mean) = (self.weights[j], self.scales[j], self.means[j]);
                for lane in 0..Self::LANES {
                    let v = self.common_share * factor[lane] + self.own_share * values[lane];
                    z[lane] += weight * v;
                    values[lane] = scale * v + mean;
                }
                for (row, value) in x.chunks_exact_mut(width).zip(values) {
                    row[j] = value;
                }
            }
        }
        for (lane, (y, z)) in y.iter_mut().zip(z).enumerate() {
            *y = self.target(first.wrapping_add(lane as u32), z);
        }
    }

    #[inline(always)]
    fn target(&self, row: u32, z: f32) -> f32 {
        let draw = |count: usize| rng::threefry(self.key, [row, NOISE - count as u32]);
        let (bits, exponential) = (draw(0), |bits: u32| -rng::uniform(bits).ln());
        // A Poisson count, by inverting its distribution.
        let count = |mean: f32| {
            let (mut left, mut chance) = (f64::from(rng::uniform(bits[0])), f64::from(-mean).exp());
            let is_reached = |&count: &u16| {
                (left, chance) = (left - chance, chance * f64::from(mean) / f64::from(count + 1));
                left <= 0.0
            };
            f32::from((0..1000).find(is_reached).unwrap_or(1000))
        };
        match self.loss {
            Loss::Logistic | Loss::SquaredHinge | Loss::Hinge => {
                f32::from(z + self.noise * rng::logistic_deviate(bits[0]) > 0.0)
            }
            Loss::Huber => {
                z + self.noise
                    * rng::logistic_deviate(bits[0])
                    * if bits[1] % 20 == 0 { 10.0 } else { 1.0 }
            }
            Loss::Softmax => {
                let utility = |class: usize| {
                    multiple(class, self.classes) * z
                        - self.noise * exponential(draw(class)[0]).ln()
                };
                (0..self.classes)
                    .map(|class| (utility(class), class as f32))
                    .max_by(|a, b| a.0.total_cmp(&b.0))
                    .map_or(0.0, |(_, class)| class)
            }
            Loss::Poisson => count(z.exp()),
            Loss::Gamma => z.exp() * 0.5 * (exponential(bits[0]) + exponential(bits[1])),
            Loss::Tweedie => count((0.5 * z).exp()) * (0.5 * z).exp() * exponential(bits[1]),
            _ => z + self.noise * rng::normal_pair(bits)[0],
        }
    }

    /// A pair of normal values for each of `LANES` rows.
    #[inline(always)]
    fn normals(&self, first: u32, pair: u32) -> [[f32; Self::LANES]; 2] {
        let [mut left, mut right] = [[0.0; Self::LANES]; 2];
        for lane in 0..Self::LANES {
            let bits = rng::threefry(self.key, [first.wrapping_add(lane as u32), pair]);
            [left[lane], right[lane]] = rng::normal_pair(bits);
        }
        [left, right]
    }
}

/// sₖ for one of this many `classes`.
fn multiple(class: usize, classes: usize) -> f32 {
    2.0 * class as f32 / (classes - 1) as f32 - 1.0
}

//! The coordinates that back ends work in.
//!
//! A back end sees each feature as u = (x − centre) / scale and the target as
//! t = (y − centre) / scale. Centring and scaling before narrowing to f32 is what lets single
//! precision fit raw columns such as timestamps.

use std::sync::Arc;

use super::{LABELS, Summary, Survey};
use crate::error::{Error, Result};
use crate::loss::{Criterion, Loss};

/// Maps one column to values near 0 with a spread near 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scaling {
    pub centre: f64,
    pub scale: f64,
    /// A constant column is seen as exactly 0.
    pub constant: bool,
}

/// The least scale of a column, as a fraction of its range.
const MIN_SCALE_PER_RANGE: f64 = 1e-7;

/// Whether one end of the `column` is so much nearer to 0 than `centre` is, that subtracting `centre` would
/// round the values there. Fill values such as 1e20 do that to the real ones.
fn would_centring_lose_digits(column: &Summary, centre: f64) -> bool {
    /// The largest ratio of `centre` to the end.
    const MAX_RATIO: f64 = 1e3;
    /// A smaller end counts as this large, so that ordinary columns which start near 0 are centred.
    const MIN_END: f64 = 1e3;
    centre.abs() > MAX_RATIO * column.min.abs().min(column.max.abs()).max(MIN_END)
}

impl Scaling {
    pub const IDENTITY: Self = Self { centre: 0.0, scale: 1.0, constant: false };

    /// The scale is a power of two and the centre a whole multiple of it. So scaling is exact,
    /// centring keeps integers exact, and a mostly zero column keeps its zeros.
    fn round(column: &Summary) -> Self {
        let constant = column.is_constant();
        // Weights can put nearly all of a column's range beyond its deviation.
        let min_spread = MIN_SCALE_PER_RANGE * (column.max - column.min);
        let spread = if constant { column.magnitude() } else { column.deviation.max(min_spread) };
        let exponent = if spread > 0.0 { spread.log2().round().max(-900.0) } else { 0.0 };
        let scale = exponent.exp2();
        let centre = if constant { column.min } else { (column.mean / scale).round() * scale };
        // An f32 kernel must subtract the very same centre. A column that f32 can hold always
        // has an f32 value this close.
        let narrow = f64::from(centre.clamp(f32::MIN.into(), f32::MAX.into()) as f32);
        let centre =
            if !constant && (narrow - centre).abs() <= 2.0 * scale { narrow } else { centre };
        let is_centred = constant || !would_centring_lose_digits(column, centre);
        Self { centre: if is_centred { centre } else { 0.0 }, scale, constant }
    }

    /// A sparse column is centred only if it has no zeros, and would lose digits otherwise. One
    /// with a zero lies within √n deviations of it.
    fn sparse(column: &Summary) -> Self {
        let (scaling, has_no_zero) = (Self::round(column), column.min > 0.0 || column.max < 0.0);
        let centred =
            scaling.constant || (has_no_zero && column.mean.abs() > 4.0 * column.deviation);
        if centred { scaling } else { Self { centre: 0.0, ..scaling } }
    }

    /// A target that is never negative is centred only if all of it is far from zero, so that one with
    /// a log link can have its small values back.
    fn target(column: &Summary) -> Self {
        let scaling = Self::round(column);
        if !scaling.constant && (0.0..column.mean / 2.0).contains(&column.min) {
            Self { centre: 0.0, ..scaling }
        } else {
            scaling
        }
    }

    /// What multiplies x − centre.
    #[inline(always)]
    pub fn gain(&self) -> f64 {
        if self.constant { 0.0 } else { 1.0 / self.scale }
    }

    /// Dividing, not multiplying by the gain, maps the higher of two classes to exactly 1.
    #[inline(always)]
    pub fn apply(&self, value: f64) -> f64 {
        if self.constant { 0.0 } else { (value - self.centre) / self.scale }
    }

    /// The summary of a column once it is scaled.
    pub fn apply_to(&self, column: &Summary) -> Summary {
        Summary {
            count: column.count,
            weight: column.weight,
            min: self.apply(column.min),
            max: self.apply(column.max),
            mean: self.apply(column.mean),
            deviation: column.deviation * self.gain(),
        }
    }
}

/// The scaling of every column of a data set, with the summaries it was made from.
#[derive(Clone, Debug)]
pub(crate) struct Frame {
    pub features: Arc<[Scaling]>,
    /// How many of the features, at the start, are dense. The rest are sparse.
    pub dense: usize,
    /// The values that a row stores, on average.
    pub stored: f64,
    /// The gains of the sparse features, and whether any that varies has a centre.
    pub sparse_gains: Arc<[f64]>,
    pub centres_sparse: bool,
    pub target: Scaling,
    /// The features' summaries, after scaling.
    pub columns: Arc<[Summary]>,
    /// The target's summary, after scaling.
    pub targets: Summary,
    /// The target's two values, if it has exactly two. They are seen as 0 and 1.
    pub classes: Option<[f64; 2]>,
    /// The classes that the targets are indices of, if they are. Else 1.
    pub outputs: usize,
    /// The labels of a row: 1, or [`LABELS`].
    pub labels: usize,
    /// What makes the rows' weights 1 on average.
    pub weight_gain: f64,
    pub largest_offset: f64,
    /// Whether some feature column was given in f32.
    pub has_single_precision: bool,
}

impl Frame {
    /// The frame of a target with these two `classes`, or of one without.
    pub fn new(survey: &Survey, classes: Option<[f64; 2]>) -> Self {
        let Survey { features: ref columns, dense, entries, ref target, .. } = *survey;
        let (first, rest) = columns.split_at(dense);
        let features: Arc<[_]> =
            first.iter().map(Scaling::round).chain(rest.iter().map(Scaling::sparse)).collect();
        let scaling = match classes {
            _ if survey.outputs > 1 => Scaling::IDENTITY,
            Some([low, high]) => Scaling { centre: low, scale: high - low, constant: false },
            None => Scaling::target(target),
        };
        Self {
            columns: features.iter().zip(columns).map(|(s, c)| s.apply_to(c)).collect(),
            targets: scaling.apply_to(target),
            sparse_gains: features[dense..].iter().map(Scaling::gain).collect(),
            centres_sparse: features[dense..]
                .iter()
                .any(|scaling| scaling.centre != 0.0 && !scaling.constant),
            features,
            dense,
            stored: dense as f64 + entries as f64 / target.count as f64,
            target: scaling,
            outputs: survey.outputs,
            labels: if survey.largest_offset.is_some() { LABELS } else { 1 },
            weight_gain: target.count as f64 / target.weight,
            largest_offset: survey.largest_offset.unwrap_or(0.0),
            has_single_precision: survey.has_single_precision,
            classes,
        }
    }

    /// The frame for values that are already scaled by this one.
    pub fn applied(&self) -> Self {
        let features = vec![Scaling::IDENTITY; self.width()].into();
        let sparse_gains = vec![1.0; self.sparse_gains.len()].into();
        Self {
            features,
            sparse_gains,
            centres_sparse: false,
            weight_gain: 1.0,
            target: Scaling::IDENTITY,
            ..self.clone()
        }
    }

    /// The same labels, with dense features of these summaries.
    pub fn with_columns(self, columns: &[Summary]) -> Self {
        let features: Arc<[_]> = columns.iter().map(Scaling::round).collect();
        let scaled = features
            .iter()
            .zip(columns)
            .map(|(scaling, column)| scaling.apply_to(column))
            .collect();
        Self {
            features,
            columns: scaled,
            dense: columns.len(),
            stored: columns.len() as f64,
            has_single_precision: false,
            ..self
        }
    }

    /// The same frame, for this many of the rows.
    pub fn for_rows(&self, count: usize) -> Self {
        Self { targets: Summary { count, ..self.targets }, ..self.clone() }
    }

    /// The relative rounding error of the features as they were given.
    pub fn get_input_epsilon(&self) -> f64 {
        if self.has_single_precision { f32::EPSILON.into() } else { f64::EPSILON }
    }

    /// The root mean square of a feature `column` before centring, in units of its scale.
    pub fn compute_raw_root_mean_square(&self, column: usize) -> f64 {
        let Scaling { centre, scale, .. } = self.features[column];
        (self.columns[column].mean + centre / scale).hypot(self.columns[column].deviation)
    }

    pub fn is_sparse(&self) -> bool {
        self.dense < self.width()
    }

    /// The least and the greatest target, as they were given.
    pub fn target_range(&self) -> [f64; 2] {
        self.classes.unwrap_or(
            [self.targets.min, self.targets.max]
                .map(|t| self.target.centre + t * self.target.scale),
        )
    }

    /// The loss that was `asked` for, if the target suits it. By default, softmax for targets that are
    /// indices of classes, and logistic for two values.
    pub fn choose_loss(&self, asked: Option<Loss>, target: &str) -> Result<Loss> {
        let usual = if self.classes.is_some() { Loss::Logistic } else { Loss::Squared };
        let (loss, [low, high]) = (
            asked.unwrap_or(if self.outputs > 1 { Loss::Softmax } else { usual }),
            self.target_range(),
        );
        let problem = match (loss.refusal(low).or(loss.refusal(high)), loss) {
            (Some(range), _) => format!(
                "needs targets {range}, but the target {target} runs from {low} to {high}; correct it, or choose another loss"
            ),
            _ if loss.has_classes() && low == high => format!(
                "needs two classes, but the target {target} is {low} in every row; add rows of the other class"
            ),
            _ if (loss == Loss::Softmax) != (self.outputs > 1) => {
                "and the data set were not made for each other; make it with this trainer's load"
                    .into()
            }
            (_, Loss::Logistic | Loss::SquaredHinge | Loss::Hinge) if self.classes.is_none() => {
                format!(
                    "needs two classes, but the target {target} has more than two values, from {low} to {high}; choose another target, or softmax or squared loss"
                )
            }
            _ if loss.has_log_link() && high == 0.0 => {
                format!("needs a target above 0, but {target} is 0 in every row; add such rows")
            }
            _ => return Ok(loss),
        };
        Err(Error::Data(format!("{} loss {problem}", loss.name())))
    }

    /// `loss` for the targets as they are stored. Its `parameter` is in the user's units.
    pub fn criterion(&self, loss: Loss, parameter: f64) -> Criterion {
        let Scaling { centre, scale, .. } = self.target;
        let gain = if loss.is_of_residuals() { scale.recip() } else { 1.0 };
        let unit = if loss.has_log_link() { self.output(loss).centre.exp() } else { 1.0 };
        Criterion {
            centre: centre / unit,
            scale: scale / unit,
            offset_gain: gain,
            outputs: self.outputs,
            ..Criterion::new(loss, parameter * gain)
        }
    }

    /// How the user's z follows from a back end's. A loss with a log link sees its targets in units of
    /// their mean, which shifts z and scales the loss.
    pub fn output(&self, loss: Loss) -> Scaling {
        match self.target.centre + self.target.scale * self.targets.mean {
            _ if loss.is_of_residuals() => self.target,
            mean if loss.has_log_link() && mean > 0.0 => {
                {
                    // Without an intercept a position holds this shift, so f32 must hold it exactly.
                    Scaling { centre: f64::from(mean.ln() as f32), ..Scaling::IDENTITY }
                }
            }
            _ => Scaling::IDENTITY,
        }
    }

    pub fn rows(&self) -> usize {
        self.targets.count
    }

    pub fn width(&self) -> usize {
        self.features.len()
    }
}

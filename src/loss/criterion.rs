//! A loss with everything that a back end needs to apply it to stored rows.

use super::{
    Loss, Pointwise, Weighting, custom, hinge, huber, logistic, squared, squared_hinge, tweedie,
};
use crate::float::Float;

/// The fold of a row that is never held out, and of a model that holds none out.
pub(crate) const NO_FOLD: u8 = 0;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Criterion {
    pub loss: Loss,
    /// Tweedie's power, or Huber's δ in the units of the stored target.
    pub parameter: f64,
    /// A loss with a link takes centre + scale·t for a stored target t.
    pub centre: f64,
    pub scale: f64,
    /// What a row's offset is multiplied by.
    pub offset_gain: f64,
    /// The consecutive models that make one: the classes of softmax, or else 1.
    pub outputs: usize,
    /// The fold whose rows have no weight.
    pub fold: u8,
    /// Whether a pass may leave the gradient out.
    pub cost_only: bool,
}

/// Evaluates `$body` with `$at` bound to a function of z and t. The loss is chosen outside of it, so
/// that loops in it vectorise.
macro_rules! with_loss {
    ($criterion:expr, $float:ty, $at:ident => $body:expr) => {{
        let Criterion { loss, parameter, centre, scale, .. } = $criterion;
        let (centre, scale) = (<$float>::of(centre), <$float>::of(scale));
        macro_rules! by {
            ($z:ident, $t:ident => $formula:expr) => {{
                let $at = core::convert::identity(#[inline(always)] |$z: $float, $t: $float| -> Pointwise<$float> { $formula });
                $body
            }};
        }
        match loss {
            Loss::Squared => by!(z, t => squared::at(z, t)),
            Loss::Logistic => by!(z, t => logistic::at(z, t)),
            Loss::Poisson => by!(z, t => tweedie::at(z, centre + scale * t, 1.0)),
            Loss::Gamma => by!(z, t => tweedie::at(z, centre + scale * t, 2.0)),
            Loss::Tweedie => by!(z, t => tweedie::at(z, centre + scale * t, parameter)),
            Loss::Huber => by!(z, t => huber::at(z, t, <$float>::of(parameter))),
            Loss::SquaredHinge => by!(z, t => squared_hinge::at(z, t)),
            Loss::Hinge => by!(z, t => hinge::at(z, t)),
            Loss::Custom(own) => by!(z, t => custom::at(own, z, centre + scale * t)),
            Loss::Softmax => unreachable!("softmax takes all of a row's z at once"),
        }
    }};
}

impl Criterion {
    /// For targets as they were given.
    pub fn new(loss: Loss, parameter: f64) -> Self {
        let parameter = match loss {
            Loss::Poisson => 1.0,
            Loss::Gamma => 2.0,
            _ => parameter,
        };
        Self {
            loss,
            parameter,
            centre: 0.0,
            scale: 1.0,
            offset_gain: 1.0,
            outputs: 1,
            fold: NO_FOLD,
            cost_only: false,
        }
    }

    pub fn is_quadratic(self) -> bool {
        self.loss == Loss::Squared
    }

    #[inline]
    pub fn at(self, z: f64, t: f64) -> Pointwise<f64> {
        with_loss!(self, f64, at => at(z, t))
    }

    /// 1 if the loss at the stored `target` falls forever as z rises, −1 if it does as z falls, and 0 if it
    /// has a minimum. The loss has one output.
    pub fn get_recession_sign(self, target: f64) -> f64 {
        /// A z beyond any that has a meaning.
        const FAR_PREDICTOR: f64 = 1e15;
        match self.loss {
            Loss::Logistic => 2.0 * target - 1.0,
            Loss::Poisson | Loss::Tweedie if self.centre + self.scale * target == 0.0 => -1.0,
            Loss::Custom(_) if self.at(FAR_PREDICTOR, target).slope <= 0.0 => 1.0,
            Loss::Custom(_) if self.at(-FAR_PREDICTOR, target).slope >= 0.0 => -1.0,
            _ => 0.0,
        }
    }

    /// The loss of one row, from its z for each output, which become its slopes.
    #[inline]
    pub fn of_row(self, z: &mut [f64], t: f64) -> f64 {
        if self.loss == Loss::Softmax {
            return super::softmax::at(z, t);
        }
        let point = self.at(z[0], t);
        z[0] = point.slope;
        point.value
    }

    /// Replaces each z by its slope and each target by its loss.
    #[inline(always)]
    pub fn apply<T: Float>(self, z: &mut [T], targets: &mut [T]) {
        with_loss!(self, T, at => for (z, t) in z.iter_mut().zip(targets) {
            let point = at(*z, *t);
            (*z, *t) = (point.slope, point.value);
        });
    }

    /// Replaces each z by its row's weight in a curvature matrix.
    #[inline(always)]
    pub fn weigh<T: Float>(self, z: &mut [T], targets: &[T], weighting: Weighting) {
        with_loss!(self, f64, at => for (z, t) in z.iter_mut().zip(targets) {
            *z = T::of(at(z.wide(), t.wide()).weight(weighting));
        });
    }
}

//! Between a [`Model`] and a position on a data set.

use ndarray::{Array1, ArrayRef1, s};

use super::coefficients::Coefficients;
use super::objective::Objective;
use super::outcome::Goal;
use super::problem::Problem;
use crate::data::NameList;
use crate::dataset::Dataset;
use crate::error::{Error, Result, list_names};
use crate::loss::Loss;
use crate::model::{Class, Expansion, Model};
use crate::status::Status;

impl Objective<'_> {
    /// The user's coefficients at `position`, for each output.
    pub fn unscale(&self, position: &ArrayRef1<f64>) -> Vec<Coefficients> {
        let output = self.baseline.output;
        // An error e in the intercept costs about curvature·e²/2.
        let curvature = self.starting_curvature().max(1.0);
        let harmless = (0.1 * Goal::FLOOR * self.compute_null_cost_magnitude() / curvature).sqrt()
            * output.scale;
        let mut all: Vec<_> = self
            .blocks(position)
            .map(|block| self.unscale_block(&block, output.centre, harmless))
            .collect();
        // Under an L1 penalty the coefficients of softmax do not sum to zero, but its intercepts still may.
        if all.len() > 1 && self.problem.l1 > 0.0 {
            let mean = all.iter().map(|own| own.intercept).sum::<f64>() / all.len() as f64;
            all.iter_mut().for_each(|own| own.intercept -= mean);
        }
        if let Some(column) = self.problem.intercept_column {
            for output in &mut all {
                output.values[column] =
                    std::mem::take(&mut output.intercept) / self.frame().features[column].centre;
            }
        }
        all
    }

    /// The coefficients of one block, whose z is raised by `centre`.
    pub fn unscale_block(
        &self,
        block: &ArrayRef1<f64>,
        centre: f64,
        harmless: f64,
    ) -> Coefficients {
        let (scale, scalings) = (self.baseline.output.scale, &self.frame().features);
        let weights = scalings.iter().zip(block.slice(s![1..]));
        // Adding 0 turns −0 into 0.
        let values =
            weights.map(|(scaling, weight)| weight * scale / scaling.scale + 0.0).collect();
        if !self.problem.intercept {
            return Coefficients { intercept: 0.0, values, error: 0.0 };
        }
        let centres: Vec<f64> = scalings.iter().map(|scaling| scaling.centre).collect();
        Coefficients::through(
            [centre, scale * self.coordinates.model(block)[0]],
            &centres,
            values,
            harmless,
        )
    }

    /// Sets a `block` to give the same z as the user's intercept and coefficients, as far as it is free to.
    fn place(&self, theta: &[f64], block: &mut ArrayRef1<f64>) {
        let (output, scalings) = (self.baseline.output, &self.frame().features);
        for &index in self.free_features() {
            block[index] = theta[index] * scalings[index - 1].scale / output.scale;
        }
        if self.problem.intercept {
            let at_centres = scalings
                .iter()
                .zip(&theta[1..])
                .fold(theta[0], |z, (scaling, value)| value.mul_add(scaling.centre, z));
            block[0] = (at_centres - output.centre) / output.scale
                - self.coordinates.shifts.dot(&block.view());
        }
    }
}

/// The intercept and then the coefficients: for the model's own features, which may be centred
/// powers, and for those that it shows.
pub(super) fn thetas(data: &Dataset<'_>, coefficients: &Coefficients) -> [Vec<f64>; 2] {
    let mut own = Array1::from([&[coefficients.intercept], &coefficients.values[..]].concat());
    let Some(derivation) = &data.derivation else { return [own.to_vec(), own.to_vec()] };
    let powers =
        derivation.rotation().map(|rotation| (rotation.undo(&mut own), rotation.intercept));
    let mut raw = own.to_vec();
    if let Some(basis) = data.basis() {
        basis.recentre(&mut raw, &basis.uncentred().centres);
    }
    if let Some((powers, has_intercept)) = powers {
        raw[0] = if has_intercept { raw[0] } else { 0.0 };
        raw[1..].iter_mut().zip(powers).for_each(|(raw, power)| *raw = power);
    }
    let mut shown = derivation.spread(&raw[1..]);
    shown.insert(0, raw[0]);
    [own.to_vec(), shown]
}

/// The names of a model's features.
pub(super) fn features_of<'a>(data: &'a Dataset<'_>) -> &'a NameList {
    data.derivation.as_ref().map_or(&data.names.features, |derivation| &derivation.features)
}

/// The intercept and then the coefficients that a model shows at `position`, for each output in turn.
pub(super) fn shown_at(
    data: &Dataset<'_>,
    objective: &Objective<'_>,
    position: &ArrayRef1<f64>,
) -> Vec<f64> {
    objective
        .unscale(position)
        .iter()
        .flat_map(|own| {
            let [_, shown] = thetas(data, own);
            shown
        })
        .collect()
}

pub(super) fn build_model(
    data: &Dataset<'_>,
    problem: Problem,
    coefficients: &[Coefficients],
    status: Status,
) -> Result<Model> {
    let (names, Problem { loss, parameter, l2, l1, scaled, .. }) = (&data.names, problem);
    let (own, shown): (Vec<_>, Vec<_>) =
        coefficients.iter().map(|own| thetas(data, own).into()).unzip();
    if let Some(index) =
        shown.iter().find_map(|theta| theta.iter().rposition(|value| !value.is_finite()))
    {
        return Err(Error::Data(format!(
            "the coefficient of {} is too large for f64; bring the units of the columns and the target closer together",
            index.checked_sub(1).map_or("the intercept".into(), |j| features_of(data).name(j))
        )));
    }
    let values = match data.frame().classes {
        _ if loss == Loss::Softmax => names.class_values.to_vec(),
        Some(two) if loss.has_classes() => two.to_vec(),
        _ => Vec::new(),
    };
    // Adding 0 turns −0 into 0.
    let class = |(k, value): (usize, f64)| Class {
        name: names.classes.get(k).cloned().unwrap_or_else(|| (value + 0.0).to_string()),
        value,
    };
    let [own, shown] = [own, shown].map(|thetas| {
        (
            thetas.iter().map(|theta| theta[0]).collect(),
            thetas.iter().flat_map(|theta| &theta[1..]).copied().collect(),
        )
    });
    Ok(Model {
        loss,
        parameter: matches!(loss, Loss::Tweedie | Loss::Huber).then_some(parameter),
        l2,
        l1,
        penalize_scaled: scaled,
        status,
        target: names.target.clone(),
        weights: names.weights.clone(),
        offset: names
            .offset
            .clone()
            .or((data.frame().largest_offset > 0.0).then(|| "offset".into())),
        classes: values.into_iter().enumerate().map(class).collect(),
        features: features_of(data).clone(),
        intercepts: shown.0,
        coefficients: shown.1,
        expansion: data.basis().cloned().map(|basis| Expansion {
            basis,
            intercepts: own.0,
            coefficients: own.1,
        }),
        encodings: data
            .derivation
            .as_ref()
            .map_or(names, |derivation| &derivation.inputs)
            .encodings
            .clone(),
    })
}

/// Where `model` lies in the objective's coordinates.
pub(super) fn position_of(
    model: &Model,
    data: &Dataset<'_>,
    objective: &Objective<'_>,
) -> Result<Array1<f64>> {
    let ours = (objective.problem.loss, objective.outputs(), features_of(data));
    let theirs = (model.loss, model.intercepts.len(), &model.features);
    let features_match = ours.2 == theirs.2
        || (ours.2.len() == theirs.2.len()
            && model.expansion.is_none()
            && data.basis().is_none()
            && (ours.2.is_numbered() || theirs.2.is_numbered()));
    if (ours.0, ours.1) != (theirs.0, theirs.1) || !features_match {
        let describe = |(loss, outputs, features): (Loss, usize, &NameList)| {
            let classes =
                if outputs > 1 { format!(" for {outputs} classes") } else { String::new() };
            format!("{} loss{classes} on {}", loss.name(), list_names(features.each()))
        };
        return Err(Error::Data(format!(
            "the model to start from has {}, but this fit has {}; give both the same loss and features, in the same order",
            describe(theirs),
            describe(ours)
        )));
    }
    if data.derivation.as_ref().is_some_and(|derivation| derivation.rotation().is_some()) {
        // Only the default solver gets rotated powers, and it needs no head start.
        return Ok(objective.start().0);
    }
    let (mut position, width) = (objective.zero(), model.features.len());
    for (k, mut block) in position.exact_chunks_mut(objective.size()).into_iter().enumerate() {
        let (own, shown) = (k * width..(k + 1) * width, &model.coefficients[k * width..][..width]);
        let theta = match (&model.expansion, data.basis(), &data.derivation) {
            (Some(expansion), Some(basis), _) => {
                let mut theta = [&[expansion.intercepts[k]], &expansion.coefficients[own]].concat();
                expansion.basis.recentre(&mut theta, &basis.centres);
                theta
            }
            (.., Some(derivation)) => [vec![model.intercepts[k]], derivation.pick(shown)].concat(),
            (.., None) => [&[model.intercepts[k]], shown].concat(),
        };
        objective.place(&theta, &mut block);
    }
    Ok(position)
}

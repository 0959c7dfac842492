//! A fit and its metrics, as tables and as JSON.

use std::borrow::Cow;

use schuss::{Candidate, Estimate, Fit, Metrics, Model, NameList, Result, Synthetic};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::output::{cost_curve, duration, rounded, table};

/// The most features in a table, and the most classes.
const MOST_SHOWN: usize = 200;
const MOST_CLASSES_SHOWN: usize = 12;

/// An intercept and coefficients for each output.
pub struct Theta<'a> {
    intercepts: Cow<'a, [f64]>,
    coefficients: Cow<'a, [f64]>,
}

impl<'a> Theta<'a> {
    fn of_model(model: &'a Model) -> Self {
        Self { intercepts: model.intercepts().into(), coefficients: model.coefficients().into() }
    }

    /// The true ones of synthetic data.
    pub fn of_truth(synthetic: &Synthetic) -> Result<Self> {
        let ((intercept, coefficients), multiples) = (synthetic.truth()?, synthetic.multiples());
        let times = |values: &[f64]| {
            multiples
                .iter()
                .flat_map(|multiple| values.iter().map(move |value| multiple * value + 0.0))
                .collect()
        };
        Ok(Self { intercepts: times(&[intercept]), coefficients: times(&coefficients) })
    }

    pub fn outputs(&self) -> usize {
        self.intercepts.len()
    }

    /// An output's entry, where 0 is the intercept.
    pub fn get(&self, output: usize, index: usize) -> f64 {
        let width = self.coefficients.len() / self.outputs();
        index
            .checked_sub(1)
            .map_or(self.intercepts[output], |j| self.coefficients[output * width + j])
    }
}

/// `values` as a list, or as a list for each of several outputs.
fn by_output<T>(values: &[T], outputs: usize) -> ByOutput<'_, T> {
    if outputs == 1 {
        ByOutput::One(values)
    } else {
        ByOutput::Each(values.chunks(values.len() / outputs).collect())
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum ByOutput<'a, T> {
    One(&'a [T]),
    Each(Vec<&'a [T]>),
}

impl Serialize for Theta<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields<'a> {
            intercept: Value,
            coefficients: ByOutput<'a, f64>,
        }
        let intercept =
            if let [one] = *self.intercepts { json!(one) } else { json!(self.intercepts) };
        Fields { intercept, coefficients: by_output(&self.coefficients, self.outputs()) }
            .serialize(serializer)
    }
}

/// The result as JSON. The lists that grow with the width are written without a copy.
#[derive(Serialize)]
pub struct Json<'a> {
    #[serde(serialize_with = "as_list")]
    features: &'a NameList,
    #[serde(flatten)]
    theta: Theta<'a>,
    #[serde(flatten)]
    rest: Value,
}

fn as_list<S: Serializer>(names: &&NameList, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(names.each())
}

pub fn as_json<'a>(
    fit: &'a Fit,
    truth: Option<&Theta<'_>>,
    metrics: Option<&Metrics>,
    with_estimates: bool,
) -> Json<'a> {
    let model = &fit.model;
    let mut object = json!({
        "status": fit.status,
        "loss": model.loss(),
        "l2": model.l2(),
        "l1": model.l1(),
        "rows": fit.rows,
        "classes": model.classes().iter().map(|class| &class.name).collect::<Vec<_>>(),
        "cost": fit.cost,
        "history": fit.history,
        "passes": fit.passes,
        "device": fit.device,
        "seconds": fit.seconds,
        "warnings": fit.warnings,
    });
    let each = |part: fn(Estimate) -> Value| {
        let all: Vec<_> = fit.estimates.iter().map(|estimate| estimate.map(part)).collect();
        with_estimates
            .then(|| json!((!all.is_empty()).then(|| by_output(&all, model.intercepts().len()))))
    };
    let optional = [
        ("power", model.power().map(Value::from)),
        ("delta", model.delta().map(Value::from)),
        ("learning_rate", fit.learning_rate.map(Value::from)),
        ("candidates", (!fit.candidates.is_empty()).then(|| json!(fit.candidates))),
        (
            "validation",
            fit.validation_loss
                .map(|loss| json!({ "loss": loss, "history": fit.validation_history })),
        ),
        ("standard_errors", each(|own| json!(own.standard_error))),
        ("confidence_intervals", each(|own| json!(own.interval))),
        ("p_values", each(|own| json!(own.p_value))),
        ("rules", Some(model.rules_in_words()).filter(|rules| !rules.is_empty()).map(Value::from)),
        ("metrics", metrics.map(|metrics| json!(metrics))),
        ("truth", truth.map(|truth| json!(truth))),
    ];
    optional
        .into_iter()
        .filter_map(|(key, value)| Some((key, value?)))
        .for_each(|(key, value)| object[key] = value);
    Json { features: model.features(), theta: Theta::of_model(model), rest: object }
}

pub fn as_tables(fit: &Fit, truth: Option<&Theta<'_>>, metrics: Option<&Metrics>) -> String {
    let parts = [
        Some(coefficients(fit, truth)),
        rules(&fit.model),
        candidates(fit),
        Some(summary(fit, metrics)),
        metrics.and_then(|metrics| confusion(&fit.model, metrics)),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

fn rules(model: &Model) -> Option<String> {
    let mut all = model.rules_in_words();
    if all.len() > MOST_SHOWN {
        all.splice(
            MOST_SHOWN..,
            [format!("… and {} more, which --json gives", all.len() - MOST_SHOWN)],
        );
    }
    (!all.is_empty()).then(|| crate::output::plain(&all.join("\n")))
}

fn candidates(fit: &Fit) -> Option<String> {
    let score = |own: &Candidate| own.score.map_or("-".into(), |score| rounded(score, 9));
    if fit.candidates.first()?.learning_rate.is_some() {
        let row = |own: &Candidate| {
            [
                rounded(own.learning_rate.unwrap_or(0.0), 4),
                own.status.name().into(),
                cost_curve(&own.history, 24),
                score(own),
            ]
        };
        let heading = if fit.validation_loss.is_some() { "held-out loss" } else { "cost" };
        return Some(table(
            &["learning rate", "status", "curve", heading],
            3,
            fit.candidates.iter().map(row),
        ));
    }
    let row = |own: &Candidate| {
        let (error, is_best) = (
            own.score_error.map_or(String::new(), |error| rounded(error, 2)),
            (own.l2, own.l1) == (fit.model.l2(), fit.model.l1()),
        );
        [
            rounded(own.l2, 4),
            rounded(own.l1, 4),
            own.status.name().into(),
            own.nonzero.unwrap_or(0).to_string(),
            score(own),
            error,
            if is_best { "best" } else { "" }.into(),
        ]
    };
    Some(table(
        &["l2", "l1", "status", "not 0", "held-out loss", "±", ""],
        3,
        fit.candidates.iter().map(row),
    ))
}

/// A table with a line for the intercept and for each of `features`, whose other `cells` follow from its index.
pub fn by_feature(
    features: &NameList,
    headings: &[&str],
    cells: impl Fn(usize) -> Vec<String>,
) -> String {
    let names = ["(intercept)".into()].into_iter().chain(features.each()).take(MOST_SHOWN + 1);
    let shown = table(
        &[&["feature"], headings].concat(),
        1,
        names.enumerate().map(|(index, name)| [vec![name.into_owned()], cells(index)].concat()),
    );
    match features.len().saturating_sub(MOST_SHOWN) {
        0 => shown,
        more => format!("{shown}\n… and {more} more, which --json gives"),
    }
}

fn coefficients(fit: &Fit, truth: Option<&Theta<'_>>) -> String {
    let (model, theta) = (&fit.model, Theta::of_model(&fit.model));
    let (outputs, truth) = (
        0..theta.outputs().min(MOST_CLASSES_SHOWN),
        truth.filter(|truth| {
            truth.outputs() == theta.outputs()
                && truth.coefficients.len() == theta.coefficients.len()
        }),
    );
    let of_output = |output: usize| {
        let mut headings = vec!["coefficient"];
        headings.extend(truth.map(|_| "true"));
        headings.extend(
            ["standard error", "2.5%", "97.5%", "p-value"]
                .into_iter()
                .filter(|_| !fit.estimates.is_empty()),
        );
        by_feature(model.features(), &headings, |index| {
            let mut cells: Vec<_> = [Some(&theta), truth]
                .into_iter()
                .flatten()
                .map(|theta| rounded(theta.get(output, index), 7))
                .collect();
            cells.extend(
                fit.estimates
                    .get(output * (model.features().len() + 1) + index)
                    .into_iter()
                    .flat_map(|estimate| match estimate {
                        Some(own) => [
                            (own.standard_error, 5),
                            (own.interval[0], 5),
                            (own.interval[1], 5),
                            (own.p_value, 2),
                        ]
                        .map(|(value, digits)| rounded(value, digits)),
                        None => ["-"; 4].map(String::from),
                    }),
            );
            cells
        })
    };
    let shown = match theta.outputs() {
        1 => return of_output(0),
        _ if fit.estimates.is_empty() && truth.is_none() => {
            let headings: Vec<&str> =
                model.classes()[outputs.clone()].iter().map(|class| class.name.as_str()).collect();
            by_feature(model.features(), &headings, |index| {
                outputs.clone().map(|output| rounded(theta.get(output, index), 7)).collect()
            })
        }
        _ => {
            let of_class = |output: usize| {
                format!(
                    "class {}\n{}",
                    crate::output::plain(&model.classes()[output].name),
                    of_output(output)
                )
            };
            outputs.clone().map(of_class).collect::<Vec<_>>().join("\n\n")
        }
    };
    match theta.outputs() - outputs.len() {
        0 => shown,
        more => format!("{shown}\n… and {more} more classes, which --json and -o give"),
    }
}

fn summary(fit: &Fit, metrics: Option<&Metrics>) -> String {
    let (model, seconds) = (&fit.model, fit.seconds);
    let goal = match model.classes() {
        [] => model.target().to_owned(),
        [negative, positive] => {
            format!("{} = {} against {}", model.target(), positive.name, negative.name)
        }
        classes => format!("the {} classes of {}", classes.len(), model.target()),
    };
    let upload = if seconds.upload > 0.0 {
        format!(", upload {}", duration(seconds.upload))
    } else {
        String::new()
    };
    let mut lines = vec![
        (
            "status",
            format!("{} after {} passes over {} rows", fit.status.name(), fit.passes, fit.rows),
        ),
        ("loss", format!("{}, for {goal}", model.loss().name())),
    ];
    let penalty = |value: f64| (value > 0.0).then_some(value);
    let settings = [
        ("power", model.power()),
        ("delta", model.delta()),
        ("l2", penalty(model.l2())),
        ("l1", penalty(model.l1())),
    ];
    lines.extend(settings.into_iter().filter_map(|(name, value)| Some((name, rounded(value?, 7)))));
    lines.push((
        "cost",
        format!(
            "{} ({} with the intercept alone)",
            rounded(fit.cost, 9),
            rounded(fit.null_cost, 6)
        ),
    ));
    lines.extend((fit.history.len() > 2).then(|| ("curve", cost_curve(&fit.history, 48))));
    lines.extend(fit.validation_loss.map(|loss| ("held-out loss", rounded(loss, 9))));
    lines.extend(fit.learning_rate.map(|_| ("epochs", (fit.history.len() - 1).to_string())));
    lines.extend(fit.learning_rate.map(|rate| ("learning rate", rounded(rate, 4))));
    lines.extend(metrics.into_iter().flat_map(metric_lines));
    let streamed = if fit.device.streamed { ", streamed in pieces" } else { "" };
    lines.push(("device", format!("{} ({}){streamed}", fit.device.kind.name(), fit.device.name)));
    lines.push((
        "time",
        format!("load {}{upload}, fit {}", duration(seconds.load), duration(seconds.fit)),
    ));
    table(&[], 2, lines.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

pub fn metric_lines(metrics: &Metrics) -> impl Iterator<Item = (&'static str, String)> + use<> {
    metrics.named().into_iter().map(|(name, value)| (name, rounded(value, 6)))
}

/// The confusion matrix, if there are classes and they are few enough to show.
pub fn confusion(model: &Model, metrics: &Metrics) -> Option<String> {
    let Metrics::Classification { confusion, .. } = metrics else { return None };
    let names = || model.classes().iter().map(|class| class.name.as_str());
    let rows = names().zip(confusion).map(|(name, counts)| {
        [name.to_owned()].into_iter().chain(counts.iter().map(|&count| rounded(count, 9)))
    });
    (confusion.len() <= 2 * MOST_CLASSES_SHOWN).then(|| {
        table(&["true \\ predicted"].into_iter().chain(names()).collect::<Vec<_>>(), 1, rows)
    })
}

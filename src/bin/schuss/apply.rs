//! `schuss predict` and `schuss score`: a saved model on new data.

use std::path::{Path, PathBuf};

use clap::Args;
use schuss::{Model, Result, Status};
use serde_json::json;

use crate::options::check_output;
use crate::output::{self, table};
use crate::reading::{FileOptions, TargetOption};
use crate::results::{confusion, metric_lines};

#[derive(Args)]
pub struct PredictArguments {
    /// A model saved by `schuss fit -o`
    model: PathBuf,
    /// A file, or - for standard input, with the model's features, which are found by name
    data: PathBuf,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE.csv")]
    output: Option<PathBuf>,
    #[command(flatten)]
    file: FileOptions,
}

#[derive(Args)]
pub struct ScoreArguments {
    /// A model saved by `schuss fit -o`
    model: PathBuf,
    /// A file, or - for standard input, with the model's features and target
    data: PathBuf,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetOption,
    #[command(flatten)]
    file: FileOptions,
}

pub fn load(path: &Path, warnings: &mut Vec<String>) -> Result<Model> {
    let model = Model::load(path)?;
    if matches!(model.status(), Status::NotConverged | Status::Cancelled) {
        warnings.push(format!(
            "this model is not at its optimum: its fit ended as {}",
            model.status().name()
        ));
    }
    Ok(model)
}

pub fn predict(arguments: &PredictArguments) -> Result<()> {
    let (output, mut warnings) = (arguments.output.as_deref(), Vec::new());
    check_output(output, [arguments.model.as_path(), &arguments.data])?;
    let model = load(&arguments.model, &mut warnings)?;
    let table = arguments.file.open(&arguments.data, &expected_names(&model))?;
    output::write_rows(output, None, |out, written| {
        schuss::io::write_predictions(out, &model, table, &mut warnings, written)
    })?;
    output::warn(&warnings);
    Ok(())
}

/// The names that should be in a table's header. Indices say nothing of it.
fn expected_names(model: &Model) -> Vec<&str> {
    let inputs = model.inputs().index_base().is_none().then(|| model.inputs().iter());
    inputs.into_iter().flatten().map(String::as_str).chain(model.offset()).collect()
}

pub fn score(arguments: &ScoreArguments) -> Result<()> {
    let mut warnings = Vec::new();
    let model = load(&arguments.model, &mut warnings)?;
    let bar = output::progress("scoring", None);
    let target = arguments.target.target.as_deref().unwrap_or(model.target());
    let file =
        arguments.file.open(&arguments.data, &[expected_names(&model), vec![target]].concat())?;
    let target = arguments.target.within(&file);
    let (metrics, rows) = file.score(&model, target, &mut warnings)?;
    drop(bar);
    output::warn(&warnings);
    if arguments.json {
        let mut object = json!(metrics);
        (object["loss"], object["rows"]) = (json!(model.loss()), rows.into());
        return output::print_json(&object);
    }
    let lines = [("rows", rows.to_string())].into_iter().chain(metric_lines(&metrics));
    let parts = [
        Some(table(&[], 2, lines.map(|(name, value)| [name.to_owned(), value]))),
        confusion(&model, &metrics),
    ];
    output::print(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

//! `schuss fuzzy` and `schuss rules`, and the options of `fit` that learn rules.

use std::path::PathBuf;

use clap::Args;
use schuss::fuzzy::System;
use schuss::{Error, Result, Trainer};

use crate::options::{check_output, set};
use crate::output;
use crate::reading::FileOptions;

#[derive(Args)]
pub struct FuzzyArguments {
    /// Rules in fuzzylite's FLL format
    rules: PathBuf,
    /// A file, or - for standard input, with the rules' inputs, which are found by name
    data: PathBuf,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE.csv")]
    output: Option<PathBuf>,
    #[command(flatten)]
    file: FileOptions,
}

#[derive(Args)]
pub struct ExportArguments {
    /// A model saved by `schuss fit -o`, with --rules or --fuzzy
    model: PathBuf,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE.fll")]
    output: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Fuzzy rules")]
pub struct RuleOptions {
    /// Learn the consequents of these Takagi–Sugeno rules. Other columns are used only if --features names them
    #[arg(long, value_name = "FILE.fll", group = "any_rules")]
    pub rules: Option<PathBuf>,
    /// Lay N evenly spaced terms over a column, and learn a rule for each. Several columns get one for every mix
    #[arg(long, value_name = "COL:N", value_delimiter = ',', value_parser = partition, group = "any_rules")]
    pub fuzzy: Vec<(String, usize)>,
    /// Write the learned rules as FLL
    #[arg(long, value_name = "FILE.fll", requires = "any_rules", conflicts_with_all = ["degree", "combine"])]
    pub export_rules: Option<PathBuf>,
}

fn partition(text: &str) -> Result<(String, usize), &'static str> {
    let parts = text
        .rsplit_once(':')
        .and_then(|(column, terms)| Some((column.trim().to_owned(), terms.trim().parse().ok()?)));
    parts.ok_or("expected a column and a number of terms, as in temperature:5")
}

impl RuleOptions {
    pub fn system(&self) -> Result<Option<System>> {
        self.rules.as_ref().map(System::load).transpose()
    }

    pub fn apply(&self, trainer: Trainer, system: Option<System>) -> Trainer {
        self.fuzzy.iter().fold(set(trainer, system, Trainer::rules), |trainer, (column, terms)| {
            trainer.fuzzy(column, *terms)
        })
    }
}

pub fn evaluate(arguments: &FuzzyArguments) -> Result<()> {
    let (output, mut warnings) = (arguments.output.as_deref(), Vec::new());
    check_output(output, [arguments.rules.as_path(), &arguments.data])?;
    let system = System::load(&arguments.rules)?;
    let expected: Vec<&str> = system.inputs().iter().map(|input| &*input.name).collect();
    let table = arguments.file.open(&arguments.data, &expected)?;
    output::write_rows(output, None, |out, written| {
        schuss::io::write_inferences(out, &system, table, &mut warnings, written)
    })?;
    output::warn(&warnings);
    Ok(())
}

pub fn export(ExportArguments { model, output }: &ExportArguments) -> Result<()> {
    check_output(output.as_deref(), [model.as_path()])?;
    let mut warnings = Vec::new();
    let system = crate::apply::load(model, &mut warnings)?
        .rules()
        .map_err(|error| Error::file(model, error))?;
    output::warn(&warnings);
    match output {
        Some(path) => system.save(path),
        None => output::to_stdout(|out| write!(out, "{system}")),
    }
}

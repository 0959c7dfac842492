//! `schuss fit`.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::ProgressBar;
use schuss::report::fit_page;
use schuss::{Dataset, Error, Fit, Loss, Model, Progress, Result, Status, Storage, Trainer};

use crate::interrupt;
use crate::options::{DeviceName, Size, SyntheticOptions, check_output, set};
use crate::output::{self, cost_curve, rounded};
use crate::reading::{FileOptions, TrainingData};
use crate::results::{self, Theta};
use crate::rules::RuleOptions;
use crate::training::TrainingOptions;

/// The most synthetic values that are made again on the host for a report.
const REPORTED_VALUES: usize = 1 << 22;

#[derive(Args)]
pub struct Arguments {
    /// A table (CSV, TSV or Parquet), a LIBSVM file or an NPY file, or - for standard input
    #[arg(required_unless_present = "synthetic", conflicts_with_all = SyntheticOptions::IDS)]
    data: Option<PathBuf>,
    /// Train on synthetic data, generated on the device
    #[arg(long, value_name = "ROWSxCOLS", conflicts_with_all = FileOptions::IDS)]
    synthetic: Option<Size>,
    /// Where to compute
    #[arg(long, value_enum, default_value_t = DeviceName::Auto)]
    device: DeviceName,
    /// How dense features are stored for most passes
    #[arg(long, value_enum, default_value_t = Storage::F32)]
    storage: Storage,
    /// Save the model
    #[arg(short, long, value_name = "MODEL.json")]
    output: Option<PathBuf>,
    /// Write a page with plots of the fit
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Print one JSON object in place of the tables
    #[arg(long)]
    json: bool,
    /// Add the metrics to that object, which takes one more pass
    #[arg(long, requires = "json")]
    metrics: bool,
    #[command(flatten)]
    columns: TrainingData,
    #[command(flatten)]
    training: TrainingOptions,
    #[command(flatten)]
    rules: RuleOptions,
    #[command(flatten)]
    generator: SyntheticOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (started, training) = (Instant::now(), &arguments.training);
    let memory = arguments.columns.file.memory.map(|bytes| bytes.0);
    let system = arguments.rules.system()?;
    let trainer =
        set(arguments.rules.apply(training.trainer()?, system.clone()), memory, Trainer::memory)
            .device(arguments.device.into())
            .storage(arguments.storage)
            .keep_path(arguments.report.is_some())
            .cancel_with(interrupt::cancel());
    trainer.check()?;
    check_outputs(arguments)?;
    let bar = output::progress("loading", None);
    let mut warnings = Vec::new();
    let read = |path| {
        arguments.columns.read(
            path,
            &training.combine,
            system.as_ref(),
            &arguments.rules.fuzzy,
            &mut warnings,
        )
    };
    let data = arguments.data.as_deref().map(read).transpose()?;
    // These are told at once, since they may explain why the fit then fails.
    bar.suspend(|| output::warn(&warnings));
    let reading = started.elapsed().as_secs_f64();
    let loss = training.loss.unwrap_or(Loss::Squared);
    let synthetic = |size| arguments.generator.describe(size, loss, training.seed);
    let (trainer, dataset) = match (&data, arguments.synthetic) {
        (Some(data), _) => (trainer.clone(), trainer.load_from(&**data)?),
        (_, Some(size)) => (trainer.clone().loss(loss), trainer.generate(&synthetic(size))?),
        _ => unreachable!("clap requires one of the two"),
    };
    if let Some(path) = arguments
        .rules
        .export_rules
        .as_ref()
        .filter(|_| data.as_ref().is_some_and(|data| data.names().has_categories()))
    {
        return Err(Error::file(
            path,
            "FLL cannot hold the data's categories; leave those out with --ignore, or export nothing",
        ));
    }

    output::start_stage(&bar, "fitting", training.descent.epochs);
    let trainer = if bar.is_hidden() { trainer } else { trainer.observe(watch(&bar)) };
    let mut fit = attempt(trainer, &dataset, arguments.output.clone())?;
    drop(bar);
    fit.seconds.load += reading;
    output::warn(&fit.warnings);
    fit.warnings.splice(..0, warnings);
    let saved = arguments.output.as_deref().map(|path| save(&fit.model, path));
    // Nothing is left that Ctrl-C must wait for.
    *interrupt::rescue() = Some(Box::new(|| ()));
    let truth = arguments.synthetic.map(|size| Theta::of_truth(&synthetic(size))).transpose()?;
    // With rows held out, the data as a whole is neither the training set nor a fair test.
    let is_wanted = fit.cost.is_finite()
        && fit.status != Status::Cancelled
        && (arguments.metrics || (!arguments.json && !dataset.holds_rows_out()));
    let metrics = data.as_deref().filter(|_| is_wanted).map(|data| fit.score(data)).transpose()?;
    if arguments.json {
        output::print_json(&results::as_json(
            &fit,
            truth.as_ref(),
            metrics.as_ref(),
            training.standard_errors,
        ))?;
    } else if fit.cost.is_finite() {
        output::print(results::as_tables(&fit, truth.as_ref(), metrics.as_ref()))?;
    }
    saved.transpose()?;
    match &arguments.rules.export_rules {
        Some(path) if fit.status.is_success() => fit.model.rules()?.save(path)?,
        Some(path) => output::note(
            "note",
            format!("{} was not written, since the fit did not finish", path.display()),
        ),
        None => {}
    }
    if let Some(path) = arguments.report.as_ref().filter(|_| fit.status != Status::Cancelled) {
        // The first rows of synthetic data are the same however many follow.
        let few = |size: Size| {
            synthetic(Size {
                rows: size.rows.min(REPORTED_VALUES / size.columns).min(2000),
                ..size
            })
            .generate()
        };
        let page = match (&data, arguments.synthetic) {
            (None, Some(size)) => fit_page(&fit, &few(size)?),
            (data, _) => fit_page(&fit, data.as_deref().expect("clap requires one of the two")),
        };
        output::save_page(path, &page?)?;
    }
    fit.check()
}

/// Refuses a file to write that cannot be written, is an input, or is named twice.
fn check_outputs(arguments: &Arguments) -> Result<()> {
    let outputs =
        [&arguments.output, &arguments.report, &arguments.rules.export_rules].map(Option::as_deref);
    let inputs = [
        arguments.data.as_deref(),
        arguments.columns.target.target.as_deref().map(Path::new),
        arguments.rules.rules.as_deref(),
    ];
    for (index, &output) in outputs.iter().enumerate() {
        // Only the model may replace the one that it starts from.
        let start = arguments.training.warm_start.as_deref().filter(|_| index > 0);
        check_output(output, inputs.into_iter().chain([start]).flatten())?;
        if let Some(path) = output.filter(|_| outputs[..index].contains(&output)) {
            return Err(Error::file(
                path,
                "it is named for two of the model, the report and the rules; give each its own file",
            ));
        }
    }
    Ok(())
}

/// Fits. After Ctrl-C, a step that takes too long is not waited for, and the last checkpoint goes to `output`.
fn attempt(mut trainer: Trainer, dataset: &Dataset<'_>, output: Option<PathBuf>) -> Result<Fit> {
    *interrupt::rescue() = Some(Box::new(|| ()));
    if let Some(path) = output {
        trainer = trainer.checkpoint(Duration::from_millis(100), move |model| {
            let path = path.clone();
            *interrupt::rescue() = Some(Box::new(move || {
                save(&model, &path).unwrap_or_else(|error| output::note("error", error))
            }));
        });
    }
    interrupt::defer();
    let fit = trainer.attempt(dataset);
    *interrupt::rescue() = None;
    fit
}

/// Saves the model, unless it diverged. One that was cut short never replaces an earlier file.
fn save(model: &Model, path: &Path) -> Result<()> {
    match model.status() {
        Status::Diverged => Ok(()),
        Status::Cancelled if path.is_file() => {
            let beside = path.with_extension("cancelled.json");
            model.save(&beside)?;
            let (path, beside) = (path.display(), beside.display());
            output::note("note", format!("{path} is unchanged; the model so far is in {beside}"));
            Ok(())
        }
        Status::Cancelled => model.save(path).inspect(|()| {
            output::note(
                "note",
                format!("the model so far is in {}; --warm-start resumes from it", path.display()),
            )
        }),
        _ => model.save(path),
    }
}

/// An observer that shows the cost and its curve so far on `bar`.
fn watch(bar: &ProgressBar) -> impl Fn(&Progress) + Send + Sync + use<> {
    let (bar, history) = (bar.downgrade(), Mutex::new(Vec::new()));
    move |progress| {
        if let (Some(bar), Ok(mut history)) = (bar.upgrade(), history.lock()) {
            history.push(progress.cost);
            bar.set_position(progress.iteration as u64);
            bar.set_message(format!(
                "{} cost {}",
                cost_curve(&history, 16),
                rounded(progress.cost, 8)
            ));
        }
    }
}

//! `schuss check`.

use std::path::PathBuf;

use clap::Args;
use schuss::diagnostics::{Check, check_data, check_devices};
use schuss::{Error, Gpu, Loss, Result};
use serde_json::json;

use crate::options::Devices;
use crate::output::{self, table};
use crate::reading::TrainingData;

#[derive(Args)]
pub struct Arguments {
    /// A file of labelled data [default: synthetic data of several widths]
    data: Option<PathBuf>,
    /// [default: as for fit]
    #[arg(long, value_enum, requires = "data")]
    loss: Option<Loss>,
    /// What to check. The CPU always is
    #[arg(long, value_enum, default_value_t = Devices::All)]
    device: Devices,
    /// Print every comparison as JSON, in place of the worst of each kind
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    columns: TrainingData,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (gpu, mut warnings) = (arguments.device.gpu()?, Vec::new());
    let bar = output::progress("checking", None);
    let checks = match &arguments.data {
        Some(path) => check_data(
            &*arguments.columns.read(path, &[], None, &[], &mut warnings)?,
            arguments.loss,
            gpu.as_ref(),
        )?,
        None => check_devices(gpu.as_ref())?,
    };
    drop(bar);
    output::warn(&warnings);

    let (failed, adapter) =
        (checks.iter().filter(|check| !check.passed).count(), gpu.as_ref().map(Gpu::adapter));
    if arguments.json {
        output::print_json(
            &json!({ "passed": failed == 0, "adapter": adapter, "checks": checks }),
        )?;
    } else {
        let gpu = adapter.map_or("not checked".into(), |adapter| {
            format!("{} ({})", adapter.name, adapter.class)
        });
        output::print(format!(
            "{}\n\ngpu: {gpu}\n{} of {} comparisons passed",
            worst_of_each(&checks),
            checks.len() - failed,
            checks.len()
        ))?;
    }
    if failed > 0 {
        return Err(Error::Device(format!(
            "{failed} comparisons failed; do not train on the back ends that they name"
        )));
    }
    Ok(())
}

/// For each back end and subject, the comparison that came closest to its tolerance.
fn worst_of_each(checks: &[Check]) -> String {
    let mut worst: Vec<&Check> = Vec::new();
    for check in checks {
        match worst
            .iter_mut()
            .find(|kept| (kept.backend, kept.subject) == (check.backend, check.subject))
        {
            Some(kept)
                if check.error / check.tolerance > kept.error / kept.tolerance || !check.passed =>
            {
                *kept = check
            }
            Some(_) => {}
            None => worst.push(check),
        }
    }
    let row = |check: &Check| {
        [
            check.backend.to_owned(),
            check.subject.to_owned(),
            format!("{}x{} {}", check.rows, check.columns, check.loss.name()),
            format!("{:.1e}", check.error),
            format!("{:.0e}", check.tolerance),
            if check.passed { "ok" } else { "FAILED" }.to_owned(),
        ]
    };
    table(
        &["back end", "comparison", "worst on", "error", "allowed", ""],
        3,
        worst.into_iter().map(row),
    )
}

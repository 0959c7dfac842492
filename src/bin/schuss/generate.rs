//! `schuss generate`.

use std::path::PathBuf;

use clap::Args;
use schuss::io::{Format, write_synthetic};
use schuss::{Loss, Names, Result};
use serde_json::json;

use crate::options::{Size, SyntheticOptions};
use crate::output::{self, rounded};
use crate::results::{Theta, by_feature};

#[derive(Args)]
pub struct Arguments {
    /// The rows and feature columns. The target is one more column, the last
    #[arg(value_name = "ROWSxCOLS")]
    size: Size,
    /// The file: NPY if its name ends in .npy, else CSV
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The model that makes the targets
    #[arg(long, value_enum, default_value_t = Loss::Squared)]
    loss: Loss,
    /// The same seed gives the same data on every device
    #[arg(long, default_value_t = 0, value_name = "S")]
    seed: u64,
    /// Print the true coefficients as JSON, not as a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    generator: SyntheticOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Size { rows, columns } = arguments.size;
    let synthetic = arguments.generator.describe(arguments.size, arguments.loss, arguments.seed);
    let truth = Theta::of_truth(&synthetic)?;
    let is_npy =
        arguments.output.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let format = if is_npy { Format::Npy } else { Format::Csv };
    output::write_rows(Some(&arguments.output), Some(rows), |out, written| {
        write_synthetic(out, &synthetic, format, written)
    })?;

    let features = Names::numbered(columns).features;
    if arguments.json {
        let mut object = json!(truth);
        (object["rows"], object["loss"], object["features"]) =
            (rows.into(), json!(arguments.loss), json!(*features));
        return output::print_json(&object);
    }
    let classes: Vec<String> = (0..truth.outputs()).map(|class| format!("class {class}")).collect();
    let headings = if truth.outputs() > 1 {
        classes.iter().map(String::as_str).collect()
    } else {
        vec!["true coefficient"]
    };
    output::print(by_feature(&features, &headings, |index| {
        (0..truth.outputs()).map(|output| rounded(truth.get(output, index), 7)).collect()
    }))
}

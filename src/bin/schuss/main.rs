//! The `schuss` command. Flags become settings before any work starts; results go to standard
//! output, and progress, warnings and errors to standard error.

mod apply;
mod bench;
mod check;
mod devices;
mod fit;
mod generate;
mod interrupt;
mod options;
mod output;
mod reading;
mod results;
mod rules;
mod training;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Fits linear models on any GPU, or on a tuned CPU path.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 the fit or the device failed, 2 bad call or input, 130 interrupted."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// CPU threads. Results do not depend on it [default: one for each core]
    #[arg(long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Subcommand)]
enum Command {
    /// Train a model, and print its coefficients and how well they fit
    Fit(Box<fit::Arguments>),
    /// Write a saved model's predictions as CSV
    Predict(apply::PredictArguments),
    /// Measure a saved model on labelled data
    Score(apply::ScoreArguments),
    /// Evaluate fuzzy rules on each row, and write their outputs as CSV
    Fuzzy(rules::FuzzyArguments),
    /// Write a saved model's learned rules as FLL
    Rules(rules::ExportArguments),
    /// Write synthetic data with known coefficients
    Generate(generate::Arguments),
    /// List the adapters, and which would be used
    Devices(devices::Arguments),
    /// Check every back end against the reference, and gradients against finite differences
    Check(check::Arguments),
    /// Time the CPU against the GPU on this machine
    Bench(bench::Arguments),
    /// Print a script that completes commands and options in a shell
    Completions { shell: clap_complete::Shell },
}

const FAILED: u8 = 1;
const BAD_INPUT: u8 = 2;

fn main() -> ExitCode {
    // Outside a desktop session, Mesa's layer for ordering adapters prints errors that mean nothing.
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        #[allow(unsafe_code)]
        // SAFETY: no other thread exists yet.
        unsafe {
            std::env::set_var("NODEVICE_SELECT", "1");
        }
    }
    // glibc keeps freed blocks up to the size of the largest that it has had back. Otherwise each piece of
    // data would be paged in anew.
    drop(std::hint::black_box(Vec::<u8>::with_capacity(9 << 20)));
    let arguments = Arguments::parse();
    interrupt::install();
    let result = run(arguments);
    if interrupt::cancel().is_cancelled() {
        return interrupt::INTERRUPTED.into();
    }
    result.map_or_else(
        |error| {
            output::note("error", &error);
            if error.is_bad_input() { BAD_INPUT } else { FAILED }.into()
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(arguments: Arguments) -> schuss::Result<()> {
    if let Some(threads) = arguments.threads {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.into()).build_global();
        pool.map_err(|error| {
            schuss::Error::Device(format!(
                "{threads} threads cannot start ({error}); ask for fewer"
            ))
        })?;
    }
    match arguments.command {
        Command::Fit(arguments) => fit::run(&arguments),
        Command::Predict(arguments) => apply::predict(&arguments),
        Command::Score(arguments) => apply::score(&arguments),
        Command::Fuzzy(arguments) => rules::evaluate(&arguments),
        Command::Rules(arguments) => rules::export(&arguments),
        Command::Generate(arguments) => generate::run(&arguments),
        Command::Devices(arguments) => devices::run(&arguments),
        Command::Check(arguments) => check::run(&arguments),
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "schuss", &mut script);
            output::to_stdout(|out| out.write_all(&script))
        }
    }
}

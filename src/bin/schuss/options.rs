//! Options that several commands share.

use std::path::Path;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use schuss::{Device, Error, Gpu, Loss, Result, Synthetic};

/// `ROWSxCOLS`.
#[derive(Clone, Copy)]
pub struct Size {
    pub rows: usize,
    pub columns: usize,
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let count = |text: &str| {
            let value: f64 = text.trim().replace('_', "").parse().ok()?;
            (value.fract() == 0.0 && (1.0..1e18).contains(&value)).then_some(value as usize)
        };
        let size = text
            .split_once(['x', 'X', '×'])
            .and_then(|(rows, columns)| count(rows).zip(count(columns)));
        let (rows, columns) =
            size.ok_or("expected two whole numbers from 1 up, as in 100000x20 or 1e6x100")?;
        Ok(Self { rows, columns })
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DeviceName {
    /// A GPU where it should be faster for the whole job; never a software adapter
    Auto,
    /// The best adapter, which is a software one only if there is no other
    Gpu,
    /// The tuned CPU path
    Cpu,
    /// Plain f64 code, for checking the others
    Reference,
}

impl From<DeviceName> for Device {
    fn from(name: DeviceName) -> Self {
        match name {
            DeviceName::Auto => Self::Auto,
            DeviceName::Gpu => Self::Gpu,
            DeviceName::Cpu => Self::Cpu,
            DeviceName::Reference => Self::Reference,
        }
    }
}

/// The devices that `check` and `bench` cover.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Devices {
    /// The CPU, and a GPU if there is an adapter
    All,
    /// A GPU, and it is an error if there is no adapter
    Gpu,
    /// The CPU alone
    Cpu,
}

impl Devices {
    pub fn gpu(self) -> Result<Option<Gpu>> {
        match self {
            Self::Cpu => Ok(None),
            Self::Gpu => Gpu::shared().map(Some),
            Self::All => Ok(Gpu::shared()
                .inspect_err(|error| {
                    crate::output::note("warning", format!("skipping the GPU: {error}"))
                })
                .ok()),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Synthetic data")]
pub struct SyntheticOptions {
    /// The scale of the noise, where the signal's standard deviation is 2 [default: 1]
    #[arg(long, allow_negative_numbers = true)]
    noise: Option<f64>,
    /// The correlation of every pair of columns [default: 0]
    #[arg(long, allow_negative_numbers = true, value_name = "RHO")]
    correlation: Option<f64>,
    /// Columns get standard deviations between 1/S and S [default: 1]
    #[arg(long, allow_negative_numbers = true, value_name = "S")]
    scale_spread: Option<f64>,
    /// Columns get means up to M standard deviations from 0 [default: 0]
    #[arg(long, allow_negative_numbers = true, value_name = "M")]
    mean_spread: Option<f64>,
    /// The classes of softmax data [default: 3]
    #[arg(long, value_name = "K")]
    classes: Option<usize>,
}

impl SyntheticOptions {
    /// The ids of the options that mean nothing for data from a file.
    pub const IDS: [&str; 5] = ["classes", "noise", "correlation", "scale_spread", "mean_spread"];

    pub fn describe(&self, size: Size, loss: Loss, seed: u64) -> Synthetic {
        let mut synthetic = Synthetic::new(size.rows, size.columns).loss(loss).seed(seed);
        synthetic = set(synthetic, self.classes, Synthetic::classes);
        synthetic = set(synthetic, self.noise, Synthetic::noise);
        synthetic = set(synthetic, self.correlation, Synthetic::correlation);
        synthetic = set(synthetic, self.scale_spread, Synthetic::scale_spread);
        set(synthetic, self.mean_spread, Synthetic::mean_spread)
    }
}

/// Applies a flag to a builder if it was given, so that defaults are the library's.
pub fn set<B, T>(builder: B, flag: Option<T>, setter: fn(B, T) -> B) -> B {
    match flag {
        Some(value) => setter(builder, value),
        None => builder,
    }
}

/// Refuses, before any work, an output path that cannot be written or that is one of the inputs.
pub fn check_output<'a>(
    output: Option<&Path>,
    inputs: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let Some(output) = output else { return Ok(()) };
    let place = output.canonicalize().ok().filter(|place| place.is_file());
    if place.is_some() && inputs.into_iter().any(|input| input.canonicalize().ok() == place) {
        return Err(Error::file(
            output,
            "it is an input, and would be overwritten; choose another path",
        ));
    }
    schuss::io::check_writable(output)
}

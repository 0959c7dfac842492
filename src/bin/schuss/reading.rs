//! The options that say how to read a file, and which of its columns.

use std::path::Path;
use std::str::FromStr;

use clap::Args;
use schuss::fuzzy::System;
use schuss::io::{Columns, DateOrder, Decimal, Dialect, Header, Missing, Table, Target};
use schuss::{Error, Result, Source};

/// A number of bytes, such as `512M`.
#[derive(Clone, Copy)]
pub struct Bytes(pub usize);

impl FromStr for Bytes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_uppercase();
        let text = text.trim_end_matches('B').trim_end_matches('I');
        let power = ['K', 'M', 'G', 'T']
            .iter()
            .position(|&prefix| text.ends_with(prefix))
            .map_or(0, |index| index + 1);
        let count = text[..text.len() - power.min(1)]
            .trim()
            .parse::<f64>()
            .ok()
            .filter(|count| (0.0..1e19).contains(count));
        Ok(Self(
            (count.ok_or("expected a size such as 512M or 4G")? * 1024f64.powi(power as i32))
                as usize,
        ))
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match (text, text.as_bytes()) {
        ("tab" | "\\t", _) => Ok(b'\t'),
        ("space", _) => Ok(b' '),
        (_, &[byte]) if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("expected one character, tab or space"),
    }
}

#[derive(Args)]
#[command(next_help_heading = "Files")]
pub struct FileOptions {
    /// The table's first row names its columns [default: if it has words above numbers]
    #[arg(long)]
    header: bool,
    /// The table's first row is data. Its columns are c1, c2, …
    #[arg(long, conflicts_with = "header")]
    no_header: bool,
    /// What parts the cells: one character, tab or space [default: detected]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    delimiter: Option<u8>,
    /// The lines above the table [default: detected]
    #[arg(long, value_name = "LINES")]
    skip: Option<usize>,
    /// The decimal mark [default: detected]
    #[arg(long, value_enum)]
    decimal: Option<Decimal>,
    /// The order of dates such as 01/02/2024 [default: detected]
    #[arg(long, value_enum, value_name = "ORDER")]
    dates: Option<DateOrder>,
    /// The encoding of text with no byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "LABEL")]
    encoding: Option<String>,
    /// The first index of a LIBSVM file [default: the model's, or 1 unless there is a 0]
    #[arg(long, value_name = "0|1")]
    index_base: Option<usize>,
    /// The memory for data, such as 512M and at least 1M. Larger data streams [default: half of what is available]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Bytes>,
}

impl FileOptions {
    /// The ids of the options that mean nothing without a file.
    pub const IDS: [&str; 15] = [
        "data",
        "target",
        "weights",
        "offset",
        "features",
        "ignore",
        "categorical",
        "missing",
        "header",
        "no_header",
        "delimiter",
        "skip",
        "decimal",
        "dates",
        "encoding",
    ];

    /// Opens a table that should have columns of the `expected` names.
    pub fn open(&self, path: &Path, expected: &[&str]) -> Result<Table> {
        let header = match (self.header, self.no_header) {
            (true, _) => Header::Present,
            (_, true) => Header::Absent,
            _ => Header::Detect,
        };
        let Self { delimiter, skip: skip_lines, decimal, dates, index_base, .. } = *self;
        let (encoding, memory) = (self.encoding.clone(), self.memory.map(|bytes| bytes.0));
        Table::open(
            path,
            &Dialect {
                header,
                delimiter,
                skip_lines,
                decimal,
                dates,
                encoding,
                index_base,
                memory,
            },
            expected,
        )
    }
}

#[derive(Args)]
#[command(next_help_heading = "Columns")]
pub struct TargetOption {
    /// The target: a column's name, or a .npy file [default: the last column, or the model's]
    #[arg(long, value_name = "COL")]
    pub target: Option<String>,
}

impl TargetOption {
    pub fn within(&self, table: &Table) -> Target<'_> {
        match &self.target {
            Some(name) if name.ends_with(".npy") && !table.names().contains(name) => {
                Target::File(Path::new(name))
            }
            Some(name) => Target::Column(name),
            None => Target::Usual,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Columns")]
pub struct TrainingData {
    #[command(flatten)]
    pub target: TargetOption,
    /// The column of the rows' weights. 2 is the row twice, and 0 is no row
    #[arg(long, value_name = "COL")]
    weights: Option<String>,
    /// A column that is added to each row's z, such as the logarithm of an exposure
    #[arg(long, value_name = "COL")]
    offset: Option<String>,
    /// The feature columns, separated by commas [default: all but the target]
    #[arg(long, value_delimiter = ',', value_name = "COLS")]
    features: Vec<String>,
    /// Columns to leave out, separated by commas
    #[arg(long, value_delimiter = ',', value_name = "COLS")]
    ignore: Vec<String>,
    /// Columns that are categories, separated by commas [default: those that hold text]
    #[arg(long, value_delimiter = ',', value_name = "COLS")]
    categorical: Vec<String>,
    /// What becomes of a gap in a feature [default: drop]
    #[arg(long, value_enum)]
    missing: Option<Missing>,
    #[command(flatten)]
    pub file: FileOptions,
}

impl TrainingData {
    /// The inputs of a `system` are the usual features, and its output is the usual target. Those and the
    /// columns of `partitions` are read whatever the features are.
    pub fn read(
        &self,
        path: &Path,
        combine: &[String],
        system: Option<&System>,
        partitions: &[(String, usize)],
        warnings: &mut Vec<String>,
    ) -> Result<Box<dyn Source>> {
        let Self { features, ignore, categorical, .. } = self;
        let variables =
            system.iter().flat_map(|system| system.inputs().iter().map(|input| &input.name));
        let partitions = partitions.iter().map(|(column, _)| column);
        let named = self
            .target
            .target
            .iter()
            .chain(&self.weights)
            .chain(&self.offset)
            .chain(features)
            .chain(ignore)
            .chain(categorical)
            .chain(variables)
            .chain(partitions.clone());
        let table = self.file.open(path, &named.map(|name| name.trim()).collect::<Vec<_>>())?;
        let (names, mut features) = (table.names().clone(), features.clone());
        let (mut target, missing) = (self.target.within(&table), self.missing.unwrap_or_default());
        let mut needed: Vec<&String> = partitions.filter(|_| !features.is_empty()).collect();
        if let Some(system) = system.filter(|_| table.has_header()) {
            needed.extend(
                system
                    .columns(&names)
                    .map_err(|error| Error::file(path, error))?
                    .into_iter()
                    .map(|column| &names[column]),
            );
            match (target, system.target(&names)) {
                (Target::Usual, Some(column)) => target = Target::Column(&names[column]),
                (Target::Usual, None) => warnings.push("no column is named as an output of the rules, so the last is the target; --target names another".into()),
                _ => {}
            }
        }
        needed.retain(|name| !features.iter().any(|known| known.trim().eq_ignore_ascii_case(name)));
        features.extend(needed.into_iter().cloned());
        let features = &features;
        table.training_data(
            Columns {
                target,
                weights: self.weights.as_deref(),
                offset: self.offset.as_deref(),
                features,
                ignore,
                categorical,
                combine,
                missing,
            },
            warnings,
        )
    }
}

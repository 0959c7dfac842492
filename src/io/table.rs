//! A file of named columns, whatever its format.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::array::{Array, select};
use super::cell::Kind;
use super::cell::date::DateOrder;
use super::cell::number::Decimal;
use super::input::Input;
use super::plan::{Column, Piece, Plan, Sink};
use super::text::{Csv, Libsvm, Text};
use crate::data::{Features, MAX_COLUMNS, NameList, Names, check_shape};
use crate::error::{Error, Result, list_names, require};
use crate::memory::Budget;
use crate::parallel::pieces;

/// Whether a text table's first row names its columns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Header {
    /// It does if it has words where the rows below have numbers.
    #[default]
    Detect,
    /// It does.
    Present,
    /// It does not.
    Absent,
}

/// How a file is written. What is not set is worked out from its content, or, where that leaves a
/// real doubt, asked for.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// Whether there is a header.
    pub header: Header,
    /// What parts the cells. A space stands for any run of spaces and tabs.
    pub delimiter: Option<u8>,
    /// The lines above the table.
    pub skip_lines: Option<usize>,
    /// The decimal mark.
    pub decimal: Option<Decimal>,
    /// The order of dates such as 01/02/2024.
    pub dates: Option<DateOrder>,
    /// The encoding of text with no byte-order mark, such as `windows-1252`. Default: UTF-8.
    pub encoding: Option<String>,
    /// The first index of a LIBSVM file: 0 or 1.
    pub index_base: Option<usize>,
    /// The bytes of parsed data that may stay in memory. The rest goes to a temporary file. Default:
    /// half of the available memory.
    pub memory: Option<usize>,
}

/// Where the targets are.
#[derive(Clone, Copy, Default)]
pub enum Target<'a> {
    /// The last column for training, and the model's own target for scoring.
    #[default]
    Usual,
    /// The column of this name.
    Column(&'a str),
    /// An NPY file of one column.
    File(&'a Path),
}

pub(super) enum Content {
    Csv(Csv),
    #[cfg(feature = "parquet")]
    Parquet(super::parquet::Parquet),
    Npy(Array),
    Libsvm(Libsvm),
}

/// A delimited text, Parquet, LIBSVM or NPY file, told apart by content, and maybe packed with gzip
/// or zstd. It is read once. Columns with no header are `c1`, `c2`, …
pub struct Table {
    pub(super) columns: Headings,
    pub(super) content: Content,
    pub(super) index_base: Option<usize>,
    pub(super) budget: Budget,
}

/// The names of a table's columns.
pub(super) struct Headings {
    pub path: PathBuf,
    pub names: NameList,
    pub has_header: bool,
    /// Those that the file itself calls row labels, and those that it calls categories.
    pub labels: Vec<String>,
    pub categories: Vec<String>,
}

impl Table {
    /// Opens a file, or standard input for `-`, and reads its layout. Names that are `expected` of
    /// its columns help to find the header. An NPY or Parquet file that changes while it
    /// is in use gives an error.
    ///
    /// # Errors
    /// If it cannot be read, is empty, or has a layout that `dialect` must settle.
    pub fn open(path: impl AsRef<Path>, dialect: &Dialect, expected: &[&str]) -> Result<Self> {
        let (given, budget) = (path.as_ref(), Budget(dialect.memory));
        let path = if given == Path::new("-") { "standard input".into() } else { given.to_owned() };
        let encoding = dialect
            .encoding
            .as_ref()
            .map(|label| encoding_rs::Encoding::for_label(label.as_bytes()));
        require(
            encoding != Some(None),
            "the encoding",
            dialect.encoding.as_deref().unwrap_or_default(),
            "a label such as windows-1252, utf-16le or shift_jis",
        )?;
        require(
            dialect.index_base <= Some(1),
            "the index base",
            dialect.index_base.unwrap_or_default(),
            "0 or 1",
        )?;
        let (names, has_header, content): (NameList, _, _) =
            match Input::open(given, &path, budget)? {
                Input::Npy(store) => {
                    let array = Array::of_npy(store, path.clone())?;
                    (Names::numbered(array.columns).features, false, Content::Npy(array))
                }
                #[cfg(feature = "parquet")]
                Input::Parquet(store) => {
                    let mut file = super::parquet::Parquet::new(store, path.clone(), dialect)?;
                    (std::mem::take(&mut file.names).into(), true, Content::Parquet(file))
                }
                #[cfg(not(feature = "parquet"))]
                Input::Parquet(_) => {
                    return Err(Error::file(
                        path,
                        "it is Parquet; build schuss with its parquet feature",
                    ));
                }
                Input::Text(bytes, progress) => {
                    match Text::new(path.clone(), bytes, progress, encoding.flatten())? {
                        text if dialect.delimiter.is_none()
                            && Libsvm::recognises(text.head().text) =>
                        {
                            ([""; 0].into(), false, Content::Libsvm(Libsvm(text)))
                        }
                        text => {
                            let csv = Csv::new(text, dialect, expected)?;
                            (csv.names.clone().into(), csv.has_header, Content::Csv(csv))
                        }
                    }
                }
            };
        if names.len() > 2 * MAX_COLUMNS {
            check_shape(1, names.len() - 1, MAX_COLUMNS)?;
        }
        let [labels, categories] = match &content {
            #[cfg(feature = "parquet")]
            Content::Parquet(file) => [file.notes.indices.clone(), file.notes.categories.clone()],
            _ => Default::default(),
        };
        Ok(Self {
            columns: Headings { path, names, has_header, labels, categories },
            content,
            index_base: dialect.index_base,
            budget,
        })
    }

    /// Whether the file names its columns.
    pub fn has_header(&self) -> bool {
        self.columns.has_header
    }

    /// The names of the columns. A LIBSVM file has none.
    pub fn names(&self) -> &NameList {
        &self.columns.names
    }
}

impl Content {
    /// Whether the file gives the column at `index` the type f32.
    #[cfg_attr(not(feature = "parquet"), expect(unused_variables))]
    pub fn is_single_precision(&self, index: usize) -> bool {
        match self {
            #[cfg(feature = "parquet")]
            Self::Parquet(file) => file.is_single_precision(index),
            Self::Npy(array) => array.is_single_precision(),
            Self::Csv(_) | Self::Libsvm(_) => false,
        }
    }

    /// Reads the columns of `plan` from a table that is not LIBSVM, and hands the rows to `sink`.
    pub fn read(
        self,
        plan: &mut Plan,
        sink: &mut Sink<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<()> {
        // A feature may be the weights or the offset too. It is read once, and copied.
        let (mut first_slots, mut repeats) = (HashMap::new(), Vec::new());
        for (slot, column) in plan.columns.iter_mut().enumerate() {
            if let Some(first) = column
                .index
                .map(|index| *first_slots.entry(index).or_insert(slot))
                .filter(|&first| first < slot)
            {
                repeats.push((first, slot));
                (column.index, column.kind) = (None, Kind::Unused);
            }
        }
        let sink = &mut |plan: &mut Plan, piece: &mut Piece| {
            for &(first, slot) in &repeats {
                let Column { name, kind, .. } = &plan.columns[first];
                if matches!(kind, Kind::Text | Kind::Date(None)) {
                    return Err(Error::Data(format!(
                        "{name} is a feature and the weights or the offset too, so it must hold plain numbers; choose another column"
                    )));
                }
                piece.blank_levels(first);
                let width = piece.width();
                piece.values.chunks_mut(width).for_each(|row| row[slot] = row[first]);
            }
            sink(plan, piece)
        };
        match self {
            Self::Csv(csv) => csv.read(plan, sink, warnings),
            #[cfg(feature = "parquet")]
            Self::Parquet(file) => file.read(plan, sink),
            Self::Npy(array) => read_array(&array, plan, sink),
            Self::Libsvm(_) => unreachable!("sparse rows have a way of their own"),
        }
    }
}

/// An array as a table, for when some of its columns are categories. NaN is no gap here.
fn read_array(array: &Array, plan: &mut Plan, sink: &mut Sink<'_>) -> Result<()> {
    let (indices, width): (Vec<usize>, _) =
        (plan.columns.iter().map(|column| column.index.unwrap_or(0)).collect(), plan.columns.len());
    let (names, mut piece, mut spelled) =
        (plan.columns.iter().map(|column| &column.name).into(), Piece::default(), Vec::new());
    for column in plan.columns.iter_mut().filter(|column| column.kind == Kind::Unknown) {
        column.kind = Kind::NUMBER;
    }
    for rows in pieces(0..array.rows, ((1 << 17) / array.columns).max(512)) {
        let values = Features::from(select(array.read(rows.clone())?, &indices));
        values.check_values(f64::MAX, &names).map_err(|error| error.after(rows.start))?;
        piece.clear(width);
        piece.values.resize(rows.len() * width, 0.0);
        piece.values.chunks_mut(width).enumerate().for_each(|(row, out)| values.copy_row(row, out));
        for (slot, column) in
            plan.columns.iter().enumerate().filter(|(_, column)| column.kind == Kind::Text)
        {
            for value in piece.values[slot..].iter_mut().step_by(width) {
                spelled.clear();
                let _ = write!(spelled, "{value}");
                *value =
                    column.kind.read(&spelled, &mut piece.seen[slot]).expect("digits are text");
            }
        }
        piece.progress = rows.end as f64 / array.rows as f64;
        sink(plan, &mut piece)?;
    }
    Ok(())
}

/// The targets in an NPY file of their own.
pub(super) fn open_targets(path: &Path) -> Result<Array> {
    let Input::Npy(store) = Input::open(path, path, Budget::default())? else {
        return Err(Error::file(path, "it is not an NPY file; save the targets with numpy.save"));
    };
    match Array::of_npy(store, path.to_owned())? {
        array if array.columns == 1 => Ok(array),
        array => Err(Error::file(
            path,
            format!("it has {} columns; a file of targets has one", array.columns),
        )),
    }
}

/// Writes the `targets` that follow `done` others into the last column of `piece`. Should they run
/// out, the count at the end will tell.
pub(super) fn add_targets(piece: &mut Piece, targets: &Array, done: usize) -> Result<()> {
    if done + piece.rows() <= targets.rows {
        let values = Features::from(targets.read(done..done + piece.rows())?);
        values.check_values(f64::MAX, &["target"].into()).map_err(|error| error.after(done))?;
        piece
            .column(piece.width() - 1)
            .enumerate()
            .for_each(|(row, out)| *out = values.get(row, 0));
    }
    Ok(())
}

impl Headings {
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::file(&self.path, problem)
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        Ok(self.find_all([name])?[0])
    }

    /// The columns of these names, or else of the same in another case.
    pub fn find_all(&self, wanted: impl IntoIterator<Item: AsRef<str>>) -> Result<Vec<usize>> {
        let mut wanted = wanted.into_iter().peekable();
        if wanted.peek().is_none() {
            return Ok(Vec::new());
        }
        let places = |key: fn(&str) -> String| {
            let mut places: HashMap<String, Option<usize>> = HashMap::new();
            for (column, name) in self.names.iter().enumerate() {
                places.entry(key(name)).and_modify(|place| *place = None).or_insert(Some(column));
            }
            places
        };
        let (exact, any_case) =
            (places(str::to_owned), std::cell::LazyCell::new(|| places(str::to_lowercase)));
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for name in wanted.take(self.names.len() + MAX_COLUMNS) {
            let name = super::cell::normalise(name.as_ref());
            match exact.get(&*name).or_else(|| any_case.get(&name.to_lowercase())) {
                Some(place) => found.push(place.ok_or_else(|| self.repeated(&name))?),
                None => missing.push(format!("{name:?}")),
            }
        }
        if missing.is_empty() {
            return Ok(found);
        }
        Err(self.error(format!(
            "it has no column {}; its columns are {}",
            list_names(missing),
            list_names(self.names.iter())
        )))
    }

    pub fn repeated(&self, name: &str) -> Error {
        self.error(format!("more than one column is named {name:?}; give each its own name"))
    }

    pub fn both_feature_and_target(&self, column: usize) -> Error {
        self.error(format!(
            "{} is both a feature and the target; choose another --target",
            self.names[column]
        ))
    }
}

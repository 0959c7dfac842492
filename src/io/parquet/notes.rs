//! What Arrow and pandas note in a Parquet file about its columns, beyond the format's own types.

use arrow_schema::{DataType, TimeUnit};
use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::FileMetaData;

use crate::io::cell;

pub(in crate::io) struct Notes {
    /// The names of the columns that are an index, and of those that are categories.
    pub indices: Vec<String>,
    pub categories: Vec<String>,
    /// For each column that is a duration, its ticks in a second.
    pub ticks: Vec<Option<f64>>,
}

impl Notes {
    /// A note that cannot be read says nothing.
    pub fn of(file: &FileMetaData, names: &[String]) -> Self {
        let pandas =
            file.key_value_metadata().into_iter().flatten().find(|note| note.key == "pandas");
        let pandas: serde_json::Value = pandas
            .and_then(|note| serde_json::from_str(note.value.as_ref()?).ok())
            .unwrap_or_default();
        let list = |key: &str| pandas[key].as_array().into_iter().flatten();
        let name = |name: &serde_json::Value| Some(cell::normalise(name.as_str()?).into_owned());
        let categories = list("columns").filter(|column| column["pandas_type"] == "categorical");
        let mut notes = Self {
            indices: list("index_columns").filter_map(name).collect(),
            categories: categories.filter_map(|column| name(&column["field_name"])).collect(),
            ticks: vec![None; names.len()],
        };
        if let Ok(schema) = parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())
        {
            schema.fields().filter_leaves(|column, field| {
                match field.data_type() {
                    DataType::Duration(unit) => notes.ticks[column] = Some(ticks_a_second(*unit)),
                    DataType::Dictionary(_, levels) if levels.is_string() => {
                        notes.categories.push(names[column].clone())
                    }
                    _ => {}
                }
                false
            });
        }
        notes
    }
}

fn ticks_a_second(unit: TimeUnit) -> f64 {
    match unit {
        TimeUnit::Second => 1.0,
        TimeUnit::Millisecond => 1e3,
        TimeUnit::Microsecond => 1e6,
        TimeUnit::Nanosecond => 1e9,
    }
}

//! A file that another process writes during a fit gives an error, and neither a model nor a crash.

use std::fs::{File, OpenOptions};
use std::io::{Seek, SeekFrom, Write};
use std::path::Path;
use std::time::SystemTime;

use schuss::io::{Columns, Dialect, Table};
use schuss::{Error, Trainer};

use crate::support::Random;

const ROW_COUNT: usize = 40_000;
const COLUMN_COUNT: usize = 6;
const HEADER_LENGTH: usize = 128;

fn write_npy(path: &Path) {
    let header = format!(
        "{{'descr': '<f8', 'fortran_order': False, 'shape': ({ROW_COUNT}, {COLUMN_COUNT}), }}"
    );
    let mut bytes = b"\x93NUMPY\x01\x00\x76\x00".to_vec();
    bytes.extend(format!("{header:<117}\n").bytes());
    bytes.extend(
        Random(1)
            .columns(ROW_COUNT, COLUMN_COUNT, 0.5)
            .iter()
            .flat_map(|value| value.to_le_bytes()),
    );
    let mut file = File::create(path).unwrap();
    file.write_all(&bytes).unwrap();
    // A later write within the same tick of the clock would not show.
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

fn overwrite_values(mut file: File) {
    file.seek(SeekFrom::Start(HEADER_LENGTH as u64)).unwrap();
    file.write_all(&vec![0; 8 * COLUMN_COUNT * ROW_COUNT / 2]).unwrap();
}

fn truncate(file: File) {
    file.set_len(1000).unwrap();
}

#[test]
#[cfg_attr(windows, ignore = "Windows refuses to truncate a mapped file")]
fn overwriting_or_truncating_an_npy_file_is_an_error() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("data.npy");
    // The first maps the file, and the second streams it.
    for trainer in [Trainer::new(), Trainer::new().memory(1 << 20)] {
        for modify in [overwrite_values, truncate] {
            write_npy(&path);
            let table = Table::open(&path, &Dialect::default(), &[]).unwrap();
            let source = table.training_data(Columns::default(), &mut Vec::new()).unwrap();
            let dataset = trainer.load_from(&*source).unwrap();
            let model = trainer.fit_on(&dataset).unwrap().model;

            modify(OpenOptions::new().write(true).open(&path).unwrap());
            let errors =
                [trainer.fit_on(&dataset).unwrap_err(), model.score(&*source).unwrap_err()];
            for error in errors {
                assert!(
                    matches!(&error, Error::File { path: named, .. } if *named == path),
                    "{error}"
                );
                assert!(error.to_string().contains("modified while it was being read"), "{error}");
            }
        }
    }
}

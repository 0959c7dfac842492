//! Seeded damage to a file of every format. Each must give a result or an error for bad input, and never a
//! panic. `SCHUSS_FUZZ_ROUNDS` makes the search longer.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use schuss::fuzzy::System;
use schuss::io::{Columns, Dialect, Format, Table, Target, write_synthetic};
use schuss::ndarray::Array2;
use schuss::{Device, Model, Result, Synthetic, Trainer};

use crate::support::Random;

const WORDS: [&str; 30] = [
    "\"",
    ",",
    ";",
    "\n",
    "\r",
    "\t",
    " ",
    ":",
    "#",
    "(",
    ")",
    "-",
    ".",
    "0",
    "1",
    "nan",
    "inf",
    "1e308",
    "1e-320",
    "4294967296",
    "18446744073709551615",
    "99999",
    "\u{feff}",
    "é",
    "\0",
    "[]",
    "null",
    "2024-02-30",
    " not ",
    "%",
];

fn below(random: &mut Random, count: usize) -> usize {
    (random.uniform() * count as f64) as usize
}

fn damage(random: &mut Random, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..=below(random, 3) {
        let (start, word) = (below(random, bytes.len()), WORDS[below(random, WORDS.len())].bytes());
        let end = bytes.len().min(start + 1 + below(random, 40));
        match below(random, 6) {
            0 => drop(bytes.drain(start..end)),
            1 => drop(bytes.splice(start..start, bytes[start..end].to_vec())),
            2 => drop(bytes.splice(start..start, word)),
            3 => {
                // A whole number gives way, which leaves the file well formed and lying.
                let first = (start..bytes.len())
                    .find(|&place| bytes[place].is_ascii_digit())
                    .unwrap_or(start);
                let digits =
                    bytes[first..].iter().take_while(|byte| b"0123456789.".contains(byte)).count();
                bytes.splice(first..first + digits, WORDS[13 + below(random, 9)].bytes());
            }
            _ => bytes
                .iter_mut()
                .skip(start)
                .take(1)
                .for_each(|byte| *byte = below(random, 256) as u8),
        }
    }
    bytes
}

/// With `has_an_end`, no part of the file but white space may be missing from its end.
fn assert_survives(original: &[u8], has_an_end: bool, open: impl Fn(&Path) -> Result<()>) {
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut Random(original.len() as u64));
    let attempt = |bytes: &[u8]| {
        let path = folder.path().join("file");
        std::fs::write(&path, bytes).unwrap();
        let result = catch_unwind(AssertUnwindSafe(|| open(&path)))
            .unwrap_or_else(|_| panic!("on {}", bytes.escape_ascii()));
        result
            .inspect_err(|error| {
                assert!(error.is_bad_input(), "{error} on {}", bytes.escape_ascii())
            })
            .is_ok()
    };
    assert!(attempt(original));
    for _ in 0..std::env::var("SCHUSS_FUZZ_ROUNDS").map_or(300, |rounds| rounds.parse().unwrap()) {
        attempt(&damage(random, original));
        let length = below(random, original.trim_ascii_end().len());
        assert!(
            !(attempt(&original[..length]) && has_an_end),
            "the first {length} bytes were taken for the whole"
        );
    }
}

fn fit_file(path: &Path) -> Result<()> {
    let open = || Table::open(path, &Dialect::default(), &[]);
    let source = open()?.training_data(Columns::default(), &mut Vec::new())?;
    let trainer = Trainer::new().l2(0.1).max_iterations(2).device(Device::Cpu);
    let model = trainer.attempt(&trainer.load_from(&*source)?)?.model;
    assert_eq!(Model::from_json(&model.to_json()).unwrap(), model);
    open()?.score(&model, Target::Usual, &mut Vec::new()).map(drop)
}

const CSV: &str = "Sales\n\nday;\"kind, of\";price;share;sold\n31.01.2024;a;1.234,50 €;5%;yes\n01.02.2024 10:30;\"b\"\"\";7,25 €;NA;no\n02.02.2024;a;3,00 €;7%;no\n03.02.2024;\"b\"\"\";4,10 €;1%;yes\n";

#[test]
fn text_tables() {
    let plain = include_str!("../../docs/fan.csv");
    let utf16: Vec<u8> =
        format!("\u{feff}{CSV}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for text in [
        CSV.as_bytes(),
        &utf16,
        plain.as_bytes(),
        b" 1  2.5e1\t3\n4 5 6.5\n7 -8 9\n",
        b"+1 qid:3 1:0.5 7:2 # a\n-1 2:1e-3\n+1\n-1 3:4 5:6\n",
    ] {
        assert_survives(text, false, fit_file);
    }
}

#[test]
fn packed_and_binary_tables() {
    let (mut gzip, mut npy) =
        (flate2::write::GzEncoder::new(Vec::new(), Default::default()), Vec::new());
    gzip.write_all(CSV.as_bytes()).unwrap();
    write_synthetic(&mut npy, &Synthetic::new(6, 2), Format::Npy, &mut |_| Ok(())).unwrap();
    for bytes in [gzip.finish().unwrap(), zstd::encode_all(CSV.as_bytes(), 3).unwrap(), npy] {
        assert_survives(&bytes, true, fit_file);
    }
}

#[test]
fn parquet() {
    assert_survives(include_bytes!("../fixtures/types.parquet"), true, |path| {
        Table::open(path, &Dialect::default(), &[])?
            .training_data(
                Columns { ignore: &["lists".into()], ..Columns::default() },
                &mut Vec::new(),
            )
            .map(drop)
    });
}

#[test]
fn models() {
    for json in [
        &include_bytes!("../fixtures/model-format-1.json")[..],
        include_bytes!("../fixtures/model-format-1-rich.json"),
    ] {
        assert_survives(json, true, |path| {
            let model = Model::load(path)?;
            let _ = (model.rules(), model.rules_in_words());
            model.predict(Array2::<f64>::ones((2, model.inputs().len()))).map(drop)
        });
    }
}

#[test]
fn rules() {
    for text in [
        &include_bytes!("../fixtures/fuzzy/greenhouse.fll")[..],
        include_bytes!("../fixtures/fuzzy/boiler.fll"),
    ] {
        assert_survives(text, false, |path| {
            let system = System::load(path)?;
            assert_eq!(system.to_string().parse::<System>().unwrap(), system);
            system
                .evaluate(Array2::from_shape_fn((9, system.inputs().len()), |(row, _)| {
                    8.0 * row as f64 - 20.0
                }))
                .map(drop)
        });
    }
}

//! Fits a table within a memory budget, and scores the model on it.

use schuss::Trainer;
use schuss::io::{Columns, Dialect, Table, Target};

fn main() -> schuss::Result<()> {
    let (path, memory, mut warnings) = ("docs/houses.csv", 256 << 20, Vec::new());
    let open = || Table::open(path, &Dialect { memory: Some(memory), ..Dialect::default() }, &[]);

    let rows = open()?.training_data(
        Columns { target: Target::Column("price"), ..Columns::default() },
        &mut warnings,
    )?;
    let trainer = Trainer::new().memory(memory);
    let model = trainer.fit_on(&trainer.load_from(&*rows)?)?.model;

    let (metrics, count) = open()?.score(&model, Target::Usual, &mut warnings)?;
    println!("{metrics:?} on {count} rows, {warnings:?}");
    Ok(())
}

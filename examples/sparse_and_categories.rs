//! Fits a CSR matrix, and then a column of levels beside one of numbers.

use schuss::ndarray::array;
use schuss::{Data, Names, Sparse, Trainer};

fn main() -> schuss::Result<()> {
    let y = array![3.0, 4.0, 1.0, 9.0];
    let x = Sparse::new(
        1_000_000,
        vec![0, 1, 2, 2, 4],
        vec![7, 900_000, 7, 900_000],
        vec![1.0, 1.0, 1.0, 2.0],
    )?;
    let model = Trainer::new().fit(&x, &y)?.model;
    println!("{} at column 900,000", model.coefficients()[900_000]);

    let names = Names::new(["colour", "size"], "price")
        .category("colour", vec!["blue".into(), "red".into()]);
    let x = array![[0.0, 2.0], [1.0, 1.0], [0.0, 0.0], [1.0, 6.0]];
    let trainer = Trainer::new();
    let model = trainer.fit_on(&trainer.load(Data::new(&x, &y)?.named(names)?)?)?.model;
    println!("{:?} {:?}", model.features(), model.coefficients());
    Ok(())
}

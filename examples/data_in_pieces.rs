//! Learns from data that arrives in pieces, none of which is kept.

use schuss::ndarray::{Array1, Array2};
use schuss::{Solver, Trainer};

fn main() -> schuss::Result<()> {
    let mut fit = Trainer::new().solver(Solver::MiniBatch).batch_size(32).incremental()?;
    for piece in 0..20 {
        let x = Array2::from_shape_fn((1000, 2), |(row, j)| {
            ((1000 * piece + row) as f64 * (1.3 + j as f64)).sin()
        });
        let y: Array1<f64> = x.rows().into_iter().map(|row| 4.0 + 2.0 * row[0] - row[1]).collect();
        let model = fit.partial_fit(&x, &y)?;
        println!("piece {piece}: {:.4} and {:.4?}", model.intercept(), model.coefficients());
    }
    Ok(())
}

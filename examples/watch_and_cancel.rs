//! Watches batch descent, and stops it once the cost is good enough.

use schuss::{Cancel, Solver, Synthetic, Trainer};

fn main() -> schuss::Result<()> {
    let cancel = Cancel::new();
    let trainer = Trainer::new().solver(Solver::Batch).learning_rate(0.05).epochs(100_000);
    let trainer = trainer.cancel_with(&cancel).observe(move |progress| {
        println!("epoch {}: cost {:.5}", progress.iteration, progress.cost);
        if progress.cost < 0.6 {
            cancel.cancel();
        }
    });
    let fit = trainer.fit_on(&trainer.generate(&Synthetic::new(10_000, 5))?)?;
    println!("{} after {} epochs", fit.status.name(), fit.history.len() - 1);
    Ok(())
}

//! A lasso for counts, with its penalty chosen by cross-validation.

use schuss::{Loss, Penalty, Synthetic, Trainer};

fn main() -> schuss::Result<()> {
    let data = Synthetic::new(500, 40).loss(Loss::Poisson).generate()?;
    let trainer = Trainer::new().loss(Loss::Poisson).l1(Penalty::Auto).folds(3);
    let fit = trainer.fit_on(&trainer.load(data)?)?;
    for candidate in &fit.candidates {
        println!(
            "l1 {:<8} {:?} coefficients, held-out loss {:?}",
            candidate.l1, candidate.nonzero, candidate.score
        );
    }
    println!("chose {}", fit.model.l1());
    Ok(())
}

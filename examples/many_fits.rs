//! Loads a data set onto a device once, and fits it with several penalties.

use schuss::{Dataset, Device, Loss, Synthetic, Trainer};

fn main() -> schuss::Result<()> {
    let data = Synthetic::new(100_000, 20).loss(Loss::Logistic).correlation(0.8).generate()?;
    let loaded = Dataset::load(data.view(), &Device::Auto)?;
    for l2 in [0.0, 0.01, 1.0] {
        let fit = Trainer::new().l2(l2).fit_on(&loaded)?;
        println!("l2 = {l2}, on {}: {:?}", fit.device.kind.name(), fit.model.score(&data)?);
    }
    Ok(())
}

//! Fits ndarray data, predicts, and takes the model through JSON.

use schuss::ndarray::array;
use schuss::{Model, Trainer};

fn main() -> schuss::Result<()> {
    // Floor area and bedrooms, and the price in thousands.
    let x = array![[52.0, 1.0], [68.0, 3.0], [81.0, 2.0], [95.0, 3.0], [124.0, 4.0]];
    let y = array![214.0, 281.0, 316.0, 362.0, 465.0];

    let fit = Trainer::new().l2(0.01).fit(&x, &y)?;
    println!("{} with cost {:.3} after {} passes", fit.status.name(), fit.cost, fit.passes);

    let model = Model::from_json(&fit.model.to_json())?;
    println!("100 m² with 3 bedrooms: {:.0}", model.predict(&array![[100.0, 3.0]])?[0]);
    Ok(())
}

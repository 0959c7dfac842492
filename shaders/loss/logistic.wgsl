// Twin: src/loss/logistic.rs.

fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise {
    let side = t + t - 1.0;
    let margin = side * z;
    let right = margin >= vec4(0.0);
    let e = exp(-abs(margin));
    let larger_probability = 1.0 / (1.0 + e);
    let smaller_probability = e * larger_probability;
    return cautious_within(
        ln_1p(e) - select(margin, vec4(0.0), right),
        -side * select(larger_probability, smaller_probability, right),
        smaller_probability * larger_probability,
        4.0 + abs(z),
    );
}

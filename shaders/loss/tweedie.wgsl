// Twin: src/loss/tweedie.rs. It serves Poisson and gamma too.

// eˣ counts as infinite above this, as on the CPU.
const EXP_CEILING = 88.0;

// level·(eˣ − 1 − x)/k for x = k·d, where `end` is level·eˣ.
fn remainder(k: f32, d: vec4<f32>, end: vec4<f32>, level: vec4<f32>) -> vec4<f32> {
    let x = k * d;
    let series = level * x * d * 0.5 * (1.0 + x / 3.0 * (1.0 + x / 4.0 * (1.0 + x / 5.0 * (1.0 + x / 6.0 * (1.0 + x / 7.0)))));
    let formula = (end - level) / select(k, 1.0, k == 0.0) - level * d;
    return select(formula, series, (x * x < vec4(0.04)) & (level > vec4(0.0)));
}

fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise {
    let a = 2.0 - span.parameter;
    let b = 1.0 - span.parameter;
    let amount = span.centre + span.scale * t;
    let positive = amount > vec4(0.0);
    let ln_y = ln(select(vec4(1.0), amount, positive));
    let rising_exponent = a * z;
    let falling_exponent = select(vec4(0.0), b * z + ln_y, positive);
    let rising = exp(min(rising_exponent, vec4(EXP_CEILING)));
    // Poisson loss must subtract the target itself, and not exp(ln y).
    let falling = select(amount, exp(min(falling_exponent, vec4(EXP_CEILING))), positive & vec4(b != 0.0));
    let level = select(vec4(0.0), amount * exp(b * ln_y), positive);
    let value = remainder(a, z - ln_y, rising, level) - remainder(b, z - ln_y, falling, level);
    // WGSL leaves the result of an overflow undefined, and has no literal for infinity.
    let infinity_bits = vec4(0x7f800000u);
    let overflows = max(rising_exponent, falling_exponent) > vec4(EXP_CEILING);
    let cost = select(value, bitcast<vec4<f32>>(infinity_bits), overflows);
    return cautious_within(cost, rising - falling, a * rising - b * falling, vec4(4.0));
}

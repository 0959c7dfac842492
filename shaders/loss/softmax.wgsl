// Softmax at four rows. The kernel defines `fn output(index: u32) -> vec4<f32>`, the z of a class.
// Twin: src/loss/softmax.rs.

struct Normaliser {
    largest: vec4<f32>,
    // exp(z − largest) of each row's own class, and summed over the others.
    own: vec4<f32>,
    others: vec4<f32>,
    value: vec4<f32>,
}

fn normalise(classes: u32, targets: vec4<f32>) -> Normaliser {
    var largest = output(0u);
    for (var index = 1u; index < classes; index++) {
        largest = max(largest, output(index));
    }
    var behind = vec4(0.0);
    var own = vec4(0.0);
    var others = vec4(0.0);
    for (var index = 0u; index < classes; index++) {
        let below = output(index) - largest;
        let is_own = targets == vec4(f32(index));
        behind = select(behind, -below, is_own);
        own = select(own, exp(below), is_own);
        others += select(exp(below), vec4(0.0), is_own);
    }
    let is_small = (behind == vec4(0.0)) & (others <= vec4(1.0));
    return Normaliser(largest, own, others, behind + select(ln(own + others), ln_1p(min(others, vec4(1.0))), is_small));
}

// The slope of one class, whose z is given. The first class carries the loss.
fn softmax_at(z: vec4<f32>, index: u32, targets: vec4<f32>, sums: Normaliser) -> Pointwise {
    let share = select(exp(z - sums.largest), -sums.others, targets == vec4(f32(index)));
    return Pointwise(select(vec4(0.0), sums.value, index == 0u), share / (sums.own + sums.others), vec4(0.0), vec4(0.0));
}

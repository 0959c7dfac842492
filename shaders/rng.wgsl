// Twin: src/rng.rs.

fn mix_round(state: vec2<u32>, rotation: u32) -> vec2<u32> {
    let a = state.x + state.y;
    return vec2(a, ((state.y << rotation) | (state.y >> (32u - rotation))) ^ a);
}

fn threefry(key: vec2<u32>, counter: vec2<u32>) -> vec2<u32> {
    let keys = vec3(key, key.x ^ key.y ^ 0x1bd11bdau);
    var state = counter + key;
    for (var block = 0u; block < 5u; block++) { // unroll
        let rotations = select(vec4(13u, 15u, 26u, 6u), vec4(17u, 29u, 16u, 24u), block % 2u == 1u);
        for (var k = 0u; k < 4u; k++) { // unroll
            state = mix_round(state, rotations[k]);
        }
        state += vec2(keys[(block + 1u) % 3u], keys[(block + 2u) % 3u] + block + 1u);
    }
    return state;
}

fn uniform_value(bits: u32) -> f32 {
    return (f32(bits >> 9u) + 0.5) / 8388608.0;
}

fn ln_of_uniform(u: f32) -> f32 {
    let bits = bitcast<u32>(u);
    let mantissa = bitcast<f32>((bits & 0x007fffffu) | 0x3f000000u);
    return f32(i32(bits >> 23u) - 126) * 0.6931471805599453 + ln_1p(vec4(mantissa - 1.0)).x;
}

// The built-in sin and cos may be off by 2⁻¹¹, so both are summed as series.
fn normal_pair(bits: vec2<u32>) -> vec2<f32> {
    let radius = sqrt(-2.0 * ln_of_uniform(uniform_value(bits.x)));
    let angle = (uniform_value(bits.y) - 0.5) * 3.141592653589793;
    var series = vec2(1.0);
    for (var k = 0u; k < 6u; k++) { // unroll
        let n = f32(12u - 2u * k);
        series = 1.0 - series * (angle * angle) * (1.0 / vec2(n * (n - 1.0), n * (n + 1.0)));
    }
    return radius * series * vec2(select(1.0, -1.0, (bits.y & 1u) == 1u), angle);
}

fn logistic_deviate(bits: u32) -> f32 {
    return ln_of_uniform(uniform_value(bits)) - ln_of_uniform(1.0 - uniform_value(bits));
}

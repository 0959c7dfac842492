// Twin: src/float.rs.

// ln(1 + x) for −1/2 ≤ x ≤ 1, as 2·atanh(x / (2 + x)). The built-in log has only absolute
// accuracy near 1, and compilers optimise the usual correction away.
fn ln_1p(x: vec4<f32>) -> vec4<f32> {
    let s = x / (2.0 + x);
    var sum = vec4(0.0);
    for (var k = 0u; k < 7u; k++) { // unroll
        sum = sum * (s * s) + 2.0 / f32(13u - 2u * k);
    }
    return s * sum;
}

// ln x for x > 0, as k·ln 2 + ln m with m between 3/4 and 3/2.
fn ln(x: vec4<f32>) -> vec4<f32> {
    let k = bitcast<vec4<i32>>(bitcast<vec4<u32>>(x) - 0x3f400000u) >> vec4(23u);
    return vec4<f32>(k) * 0.6931471805599453 + ln_1p(bitcast<vec4<f32>>(bitcast<vec4<i32>>(x) - (k << vec4(23u))) - 1.0);
}

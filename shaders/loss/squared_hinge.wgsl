// Twin: src/loss/squared_hinge.rs.

fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise {
    let side = t + t - 1.0;
    let counts = side * z <= vec4(1.0);
    let shortfall = max(1.0 - side * z, vec4(0.0));
    return Pointwise(shortfall * shortfall, -2.0 * side * shortfall, select(vec4(1e-9), vec4(2.0), counts), select(vec4(1e-3), vec4(2.0), counts));
}

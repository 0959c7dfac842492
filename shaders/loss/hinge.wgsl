// Twin: src/loss/hinge.rs.

fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise {
    let side = t + t - 1.0;
    let zero = vec4(0.0);
    return Pointwise(max(1.0 - side * z, zero), select(zero, -side, side * z <= vec4(1.0)), zero, zero);
}

// Twin: src/loss/squared.rs.

fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise {
    let residual = z - t;
    return Pointwise(0.5 * residual * residual, residual, vec4(1.0), vec4(1.0));
}

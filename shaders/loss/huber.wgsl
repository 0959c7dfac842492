// Twin: src/loss/huber.rs.

fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise {
    let residual = z - t;
    let slope = clamp(residual, vec4(-span.parameter), vec4(span.parameter));
    let cautious = span.parameter / max(abs(residual), vec4(span.parameter));
    let curvature = select(1e-3 * cautious, vec4(1.0), abs(residual) <= vec4(span.parameter));
    return Pointwise(slope * (residual - 0.5 * slope), slope, curvature, cautious);
}

// Wraps a user's `custom_loss`. Twin: src/loss/custom.rs.

fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise {
    let given = span.centre + span.scale * t;
    let parts = transpose(mat4x3(custom_loss(z.x, given.x), custom_loss(z.y, given.y), custom_loss(z.z, given.z), custom_loss(z.w, given.w)));
    return cautious_within(parts[0], parts[1], parts[2], 4.0 + abs(z));
}

// Four values of X, as they are stored.

alias Stored = vec4<f32>;

fn widen(stored: Stored) -> vec4<f32> {
    return stored;
}

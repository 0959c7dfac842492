// Four values of X, as they are stored. Unpacking needs no feature of the device.

alias Stored = vec2<u32>;

fn widen(stored: Stored) -> vec4<f32> {
    return vec4(unpack2x16float(stored.x), unpack2x16float(stored.y));
}

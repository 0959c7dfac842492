// Centres and scales a matrix of floats in place. Here `span.vecs` is the floats in a row.
// Twin: `Scaling::apply`.

struct ColumnScaling {
    centre: f32,
    gain: f32,
    // 1 for a column of two classes, which must come out as exactly 0 and 1.
    classes: u32,
}

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> scalings: array<ColumnScaling>;
@group(0) @binding(2) var<storage, read_write> values: array<f32>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let index = workgroup_index(grid) * WORKGROUP + thread;
    if index >= span.rows * span.vecs {
        return;
    }
    let scaling = scalings[index % span.vecs];
    let value = values[index];
    let scaled = (value - scaling.centre) * scaling.gain;
    values[index] = select(scaled, f32(value != scaling.centre), scaling.classes == 1u);
}

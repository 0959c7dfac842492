// Checks and summarises the columns of a matrix of floats. A thread takes one column of every
// `span.parts`-th row, and the host merges the parts. Here `span.vecs` is the floats in a row.

struct Findings {
    min: f32,
    max: f32,
    // The sums are of (x − shift) / (max − min) and its square.
    shift: f32,
    sum: f32,
    squares: f32,
    count: u32,
    // How many values are neither the minimum nor the maximum.
    between: u32,
    // The first row that is NaN or out of range, or all ones.
    bad_row: u32,
}

// The bits of 1e37. Comparing bits catches NaN, which some drivers let through float comparisons.
const LIMIT_BITS = 0x7cf0bdc2u;

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> values: array<f32>;
@group(0) @binding(2) var<storage, read_write> findings: array<Findings>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let index = workgroup_index(grid) * WORKGROUP + thread;
    let part = index / span.vecs;
    let column = index % span.vecs;
    if part >= span.parts {
        return;
    }
    let first = values[index];
    var found = Findings(first, first, first, 0.0, 0.0, 0u, 0u, ~0u);
    for (var row = part; row < span.rows; row += span.parts) {
        let value = values[row * span.vecs + column];
        found.min = min(found.min, value);
        found.max = max(found.max, value);
        if (bitcast<u32>(value) & 0x7fffffffu) > LIMIT_BITS {
            found.bad_row = min(found.bad_row, row);
        }
    }
    let range = select(found.max - found.min, 1.0, found.max == found.min);
    for (var row = part; row < span.rows; row += span.parts) {
        let value = values[row * span.vecs + column];
        let scaled = (value - first) / range;
        found.sum += scaled;
        found.squares += scaled * scaled;
        found.count += 1u;
        found.between += u32(value != found.min && value != found.max);
    }
    findings[index] = found;
}

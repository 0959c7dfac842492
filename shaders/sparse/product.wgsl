// One level of a sparse matrix times MODELS vectors: Xθ from a copy by rows, or Xᵀr from one by
// columns.
//
// Lines of any length are cut into short segments, and a thread sums one. Segments are sorted by
// length and stored interleaved in slices, so neighbours do equal work on adjacent loads. A line of
// several segments leaves partial sums, which the next level adds up in the same way.

struct Level {
    segments: u32,
    first_model: u32,
    // From one model's values to the next's.
    input_stride: u32,
    output_stride: u32,
    partial_stride: u32,
    // 1 if the entries index the partial sums, and not the input.
    from_partials: u32,
    // 1 if the last model is to take the squares of the matrix's values.
    squares: u32,
}

const SLICE = 32u;
// Set in a destination that is a partial sum.
const PARTIAL = 0x80000000u;

@group(0) @binding(0) var<uniform> level: Level;
// The first entry of each slice, and the length of its segments.
@group(0) @binding(1) var<storage, read> slices: array<vec2<u32>>;
@group(0) @binding(2) var<storage, read> entries: array<Entry>;
@group(0) @binding(3) var<storage, read> destinations: array<u32>;
@group(0) @binding(4) var<storage, read> input: array<f32>;
@group(0) @binding(5) var<storage, read_write> partials: array<f32>;
@group(0) @binding(6) var<storage, read_write> output: array<f32>;

fn factor(index: u32, model: u32) -> f32 {
    if level.from_partials == 1u {
        return partials[model * level.partial_stride + index];
    }
    return input[(level.first_model + model) * level.input_stride + index];
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let segment = workgroup_index(grid) * WORKGROUP + thread;
    if segment >= level.segments {
        return;
    }
    let slice = slices[segment / SLICE];
    var sums: array<f32, MODELS>;
    for (var done = 0u; done < slice.y; done += 4u) {
        // Every load is issued before the first is used.
        var indices: vec4<u32>;
        var values: vec4<f32>;
        for (var k = 0u; k < 4u; k++) { // unroll
            let entry = entries[slice.x + min(done + k, slice.y - 1u) * SLICE + segment % SLICE];
            indices[k] = entry.index;
            values[k] = select(0.0, entry.value, done + k < slice.y);
        }
        for (var m = 0u; m < MODELS; m++) { // unroll
            let factors = vec4(factor(indices.x, m), factor(indices.y, m), factor(indices.z, m), factor(indices.w, m));
            sums[m] += dot(select(values, values * values, level.squares == 1u && m + 1u == MODELS), factors);
        }
    }
    let destination = destinations[segment];
    for (var m = 0u; m < MODELS; m++) { // unroll
        if destination >= PARTIAL {
            partials[m * level.partial_stride + destination - PARTIAL] = sums[m];
        } else {
            output[(level.first_model + m) * level.output_stride + destination] += sums[m];
        }
    }
}

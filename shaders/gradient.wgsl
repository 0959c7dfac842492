// Xᵀr for MODELS planes of residuals from `span.first` on, after `residuals.wgsl`. A thread sums one
// vec4 of columns over one part's rows, four rows a trip, as a 4 × 4 by 4 × MODELS product in registers.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read> residuals: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> partials: array<vec4<f32>>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let index = workgroup_index(grid) * WORKGROUP + thread;
    let part = index / span.vecs;
    let column = index % span.vecs;
    if part >= span.parts {
        return;
    }

    var sums: array<vec4<f32>, MODELS>;
    // Residuals past the last row are 0.
    for (var four = part * span.trips; four < min((part + 1u) * span.trips, (span.rows + 3u) / 4u); four++) {
        let at = min(4u * four + vec4(0u, 1u, 2u, 3u), vec4(span.rows - 1u)) * span.vecs + column;
        let tile = mat4x4(widen(x[at.x]), widen(x[at.y]), widen(x[at.z]), widen(x[at.w]));
        for (var m = 0u; m < MODELS; m++) { // unroll
            sums[m] += tile * residuals[(span.first + m) * (span.stride / 4u) + four];
        }
    }
    for (var m = 0u; m < MODELS; m++) { // unroll
        partials[(part * MODELS + m) * (span.vecs + 1u) + 1u + column] = sums[m];
    }
}

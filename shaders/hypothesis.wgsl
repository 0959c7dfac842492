// X times MODELS models from `span.first` on, for any width. It writes a plane of z for each, without
// the intercept, and `residuals.wgsl` takes it from there.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read> models: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> planes: array<f32>;

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation, grid: Grid) {
    let thread = thread_index(invocation);
    let lane = thread % LANES;
    let size = span.vecs + 1u;
    let rows = workgroup_index(grid) * TEAMS * 4u + thread / LANES + vec4(0u, 1u, 2u, 3u) * TEAMS;
    let safe_rows = min(rows, vec4(span.rows - 1u));

    var z: array<vec4<f32>, MODELS>;
    var seen = 0.0;
    for (var column = lane; column < span.vecs; column += LANES) {
        let at = safe_rows * span.vecs + column;
        let tile = mat4x4(widen(x[at.x]), widen(x[at.y]), widen(x[at.z]), widen(x[at.w]));
        for (var m = 0u; m < MODELS; m++) { // unroll
            z[m] += models[(span.first + m) * size + 1u + column] * tile;
        }
        seen += 1.0;
    }
    let whole = row_sum(vec4(seen), invocation).x == f32(span.vecs);
    for (var m = 0u; m < MODELS; m++) { // unroll
        let sum = select(vec4(UNSOUND), row_sum(z[m], invocation), whole);
        // The lanes share out the stores.
        for (var r = 0u; r < 4u; r++) { // unroll
            if lane == (4u * m + r) % LANES && rows[r] < span.rows {
                planes[(span.first + m) * span.stride + rows[r]] = sum[r];
            }
        }
    }
}

// Adds up X and does nothing else: the streaming read that a pass is measured against.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read_write> sums: array<vec4<f32>>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let part = workgroup_index(grid);
    let last = span.rows * span.vecs - 1u;
    var sum = vec4(0.0);
    for (var trip = 0u; trip < span.trips; trip++) {
        for (var k = 0u; k < 8u; k++) { // unroll
            sum += widen(x[min(((trip * span.parts + part) * 8u + k) * WORKGROUP + thread, last)]);
        }
    }
    // The store depends on every load, so none can be dropped, yet it all but never happens.
    if all(sum == vec4(12345.678)) {
        sums[0] = sum;
    }
}

// Adds the partial sums of all parts to the totals, in a fixed order, so that runs repeat exactly.
// Here `span.vecs` is the length of one part's sums, and their totals lie `span.stride` apart. TEAMS
// threads share out the parts of each vec4, and adjacent lanes take adjacent vec4s.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> partials: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> totals: array<vec4<f32>>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let column = workgroup_index(grid) * LANES + thread % LANES;
    let team = thread / LANES;
    let safe_column = min(column, span.vecs - 1u);

    var sum = vec4(0.0);
    for (var trip = 0u; trip < span.trips; trip++) {
        var four = vec4(0.0);
        for (var k = 0u; k < 4u; k++) { // unroll
            let part = (trip * 4u + k) * TEAMS + team;
            let partial = partials[min(part, span.parts - 1u) * span.vecs + safe_column];
            four += select(vec4(0.0), partial, part < span.parts);
        }
        sum += four;
    }
    sum = workgroup_sum(sum, thread, LANES, TEAMS);
    if team == 0u && column < span.vecs {
        totals[span.first + column * span.stride] += sum;
    }
}

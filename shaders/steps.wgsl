// Many small-batch steps in one dispatch, with a workgroup for each model.
//
// The window holds `span.parts` consecutive batches of `span.trips` rows, the last maybe short.
// Lanes share a row as in `fused.wgsl`, where the row is the vec4 (1, 0, 0, 0) and then its shifted
// features. Every team keeps its own copy of the model in registers and makes the same update, so
// only the gradient passes between them.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> rules: array<StepRule>;
@group(0) @binding(2) var<storage, read_write> coordinates: array<Coordinate>;
@group(0) @binding(3) var<storage, read_write> clocks: array<Clock>;
@group(0) @binding(4) var<storage, read> x: array<Stored>;
@group(0) @binding(5) var<storage, read> y: array<f32>;

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation, grid: Grid) {
    let model = workgroup_index(grid);
    if model >= arrayLength(&clocks) {
        return;
    }
    let thread = thread_index(invocation);
    let lane = thread % LANES;
    let team = thread / LANES;
    let first = model * (span.vecs + 1u);
    let began = clocks[model].steps;

    var state: array<Coordinate, VECS>;
    for (var v = 0u; v < VECS; v++) { // unroll
        if lane + v * LANES <= span.vecs {
            state[v] = coordinates[first + lane + v * LANES];
        }
    }
    storageBarrier();

    var counted = 0.0;
    for (var batch = 0u; batch < span.parts; batch++) {
        let start = batch * span.trips;
        let end = min(start + span.trips, span.rows);
        let rule = rules[began + batch];
        var gradients: array<vec4<f32>, VECS>;
        for (var tile_start = start; tile_start < end; tile_start += 4u * TEAMS) {
            let rows = tile_start + team + vec4(0u, 1u, 2u, 3u) * TEAMS;
            let safe_rows = min(rows, vec4(end - 1u));
            var tile: array<mat4x4<f32>, VECS>;
            var z = vec4(0.0);
            for (var v = 0u; v < VECS; v++) { // unroll
                let column = lane + v * LANES;
                for (var r = 0u; r < 4u; r++) { // unroll
                    let value = widen(x[safe_rows[r] * span.vecs + clamp(column, 1u, span.vecs) - 1u]);
                    tile[v][r] = select(value + state[v].shift, vec4(1.0, 0.0, 0.0, 0.0), column == 0u);
                }
                z += state[v].position * tile[v];
            }
            let present = rows < vec4(end);
            let residuals = row_loss(row_sum(z, invocation), labels_of(safe_rows), present, span.fold, span).slope;
            for (var v = 0u; v < VECS; v++) { // unroll
                gradients[v] += tile[v] * residuals;
            }
            counted += dot(vec4<f32>(present), vec4(1.0));
        }
        for (var v = 0u; v < VECS; v++) { // unroll
            let sums = workgroup_sum(gradients[v], thread, LANES, TEAMS);
            state[v] = advance(state[v], rule, sums / f32(end - start), 0.0);
        }
    }

    let sound = row_sum_is_sound(invocation);
    let seen = workgroup_sum(vec4(select(0.0, counted, sound)), thread, LANES, TEAMS).x;
    for (var v = 0u; v < VECS; v++) { // unroll
        if team == 0u && lane + v * LANES <= span.vecs {
            coordinates[first + lane + v * LANES] = state[v];
        }
    }
    if thread == 0u {
        clocks[model] = Clock(began + span.parts, clocks[model].rows + u32(seen));
    }
}

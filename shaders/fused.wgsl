// Hypothesis, residuals, cost and gradient in one read of X.
//
// LANES adjacent threads read adjacent vec4s of a row, VECS each, for ROWS rows at once. Those
// values stay in registers from the hypothesis to the gradient, and the gradient stays in
// registers over all of a workgroup's rows. Component r of a vec4 over rows belongs to row r.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read> y: array<f32>;
@group(0) @binding(3) var<storage, read> models: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read_write> partials: array<vec4<f32>>;

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation, grid: Grid) {
    let part = workgroup_index(grid);
    if part >= span.parts {
        return;
    }
    let thread = thread_index(invocation);
    let lane = thread % LANES;
    let team = thread / LANES;
    let size = span.vecs + 1u;

    // Lanes past the end of a row read its last vec4 again, with a weight of 0.
    var columns: array<u32, VECS>;
    var settings: array<vec2<f32>, MODELS>;
    var weights: array<array<vec4<f32>, VECS>, MODELS>;
    for (var v = 0u; v < VECS; v++) { // unroll
        columns[v] = min(lane + v * LANES, span.vecs - 1u);
    }
    for (var m = 0u; m < MODELS; m++) { // unroll
        settings[m] = models[m * size].xy;
        for (var v = 0u; v < VECS; v++) { // unroll
            let weight = models[m * size + 1u + columns[v]];
            weights[m][v] = select(vec4(0.0), weight, lane + v * LANES < span.vecs);
        }
    }

    var headers: array<vec4<f32>, MODELS>;
    var gradients: array<array<vec4<f32>, VECS>, MODELS>;
    for (var trip = 0u; trip < span.trips; trip++) {
        let rows = (trip * span.parts + part) * TEAMS * ROWS + team + vec4(0u, 1u, 2u, 3u) * TEAMS;
        let present = (rows < vec4(span.rows)) & (vec4(0u, 1u, 2u, 3u) < vec4(ROWS));
        let safe_rows = min(rows, vec4(span.rows - 1u));

        // Every load is issued before the first is used.
        var tile: array<array<vec4<f32>, VECS>, ROWS>;
        for (var r = 0u; r < ROWS; r++) { // unroll
            for (var v = 0u; v < VECS; v++) { // unroll
                tile[r][v] = widen(x[safe_rows[r] * span.vecs + columns[v]]);
            }
        }
        let labels = labels_of(safe_rows);

        for (var m = 0u; m < MODELS; m++) { // unroll
            var z = vec4(0.0);
            for (var r = 0u; r < ROWS; r++) { // unroll
                for (var v = 0u; v < VECS; v++) { // unroll
                    z[r] += dot(tile[r][v], weights[m][v]);
                }
            }
            let point = row_loss(row_sum(z, invocation) + settings[m].x, labels, present, settings[m].y, span);
            let residuals = point.slope;
            let ones = vec4(1.0);
            headers[m] += vec4(dot(residuals, ones), dot(point.value, ones), dot(vec4<f32>(present), ones), 0.0);
            for (var v = 0u; v < VECS; v++) { // unroll
                var sum = vec4(0.0);
                for (var r = 0u; r < ROWS; r++) { // unroll
                    sum += residuals[r] * tile[r][v];
                }
                gradients[m][v] += sum;
            }
        }
    }

    let sound = row_sum_is_sound(invocation);
    for (var m = 0u; m < MODELS; m++) { // unroll
        let first = (part * MODELS + m) * size;
        for (var v = 0u; v < VECS; v++) { // unroll
            let sum = workgroup_sum(gradients[m][v], thread, LANES, TEAMS);
            if team == 0u && lane + v * LANES < span.vecs {
                partials[first + 1u + columns[v]] = sum;
            }
        }
        let header = workgroup_sum(select(vec4(0.0), headers[m], sound), thread, LANES, TEAMS);
        if thread == 0u {
            partials[first] = header + select(vec4(0.0), receipt(span.rows), part == 0u);
        }
    }
}

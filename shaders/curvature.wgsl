// Σ weight·a·aᵀ, after `residuals.wgsl`, where a is the vec4 (1, 0, 0, 0) and then the row.
// A thread sums one 4 × 4 block of the lower triangle over one part's rows, four rows a trip.
// The first block's spare entries hold the header's row count.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> x: array<Stored>;
@group(0) @binding(2) var<storage, read> weights: array<f32>;
@group(0) @binding(3) var<storage, read_write> partials: array<mat4x4<f32>>;

fn design(row: u32, column: u32) -> vec4<f32> {
    let value = widen(x[row * span.vecs + max(column, 1u) - 1u]);
    return select(value, vec4(1.0, 0.0, 0.0, 0.0), column == 0u);
}

fn triangle(side: u32) -> u32 {
    return side * (side + 1u) / 2u;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let blocks = triangle(span.vecs + 1u);
    let index = workgroup_index(grid) * WORKGROUP + thread;
    let part = index / blocks;
    let block = index % blocks;
    if part >= span.parts {
        return;
    }
    // block = triangle(i) + j with j ≤ i. The root is i or i + 1.
    var i = u32(sqrt(2.0 * f32(block)) + 0.25);
    i -= u32(triangle(i) > block);
    let j = block - triangle(i);

    var sums = mat4x4<f32>();
    var counted = 0.0;
    for (var trip = 0u; trip < span.trips; trip++) {
        var left: mat4x4<f32>;
        var right: mat4x4<f32>;
        for (var r = 0u; r < 4u; r++) { // unroll
            let row = (part * span.trips + trip) * 4u + r;
            let safe_row = min(row, span.rows - 1u);
            left[r] = design(safe_row, i) * select(0.0, weights[safe_row], row < span.rows);
            right[r] = design(safe_row, j);
            counted += f32(row < span.rows);
        }
        // Column c of the product holds entries (4i + c, 4j …).
        sums += right * transpose(left);
    }

    if block == 0u {
        sums[0] += vec4(0.0, 0.0, counted, 0.0) + select(vec4(0.0), receipt(span.rows), part == 0u);
    }
    partials[index] = sums;
}

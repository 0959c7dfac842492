// The middle of a pass that takes several kernels. It turns each row's z into its residual, clears z
// for the next pass, and sums each workgroup's header. A thread takes four rows of `span.count`
// models, whose planes lie `span.stride` floats apart.

@group(0) @binding(0) var<uniform> span: Span;
@group(0) @binding(1) var<storage, read> y: array<f32>;
@group(0) @binding(2) var<storage, read> models: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> z: array<vec4<f32>>;
@group(0) @binding(4) var<storage, read_write> residuals: array<vec4<f32>>;
@group(0) @binding(5) var<storage, read_write> headers: array<vec4<f32>>;

var<private> four: u32;
var<private> first_output: u32;

fn output(index: u32) -> vec4<f32> {
    let m = first_output + index;
    return z[m * (span.stride / 4u) + four] + models[m * (span.vecs + 1u)].x;
}

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let part = workgroup_index(grid);
    if part >= span.parts {
        return;
    }
    four = part * WORKGROUP + thread;
    let rows = 4u * four + vec4(0u, 1u, 2u, 3u);
    let present = rows < vec4(span.rows);
    let labels = labels_of(min(rows, vec4(span.rows - 1u)));
    var sums: Normaliser;
    for (var m = 0u; m < span.count; m++) {
        let index = m % span.outputs;
        let settings = models[m * (span.vecs + 1u)];
        first_output = m - index;
        let own = output(index);
        var point: Pointwise;
        if SOFTMAX == 1u {
            if index == 0u {
                sums = normalise(span.outputs, labels.targets);
            }
            point = weighted(softmax_at(own, index, labels.targets, sums), labels, present, settings.y);
        } else {
            point = row_loss(own, labels, present, settings.y, span);
        }
        let result = select(point.slope, select(point.curvature, point.cautious, settings.z == 2.0), settings.z > 0.0);
        let at = m * (span.stride / 4u) + four;
        // Bits are compared, since a diverged model's NaN is neither equal nor unequal.
        let counted = vec4<f32>(present & (bitcast<vec4<u32>>(z[at]) != bitcast<vec4<u32>>(vec4<f32>(UNSOUND))));
        z[at] = vec4(0.0);
        residuals[at] = result;

        let ones = vec4(1.0);
        let header = workgroup_sum(vec4(dot(result, ones), dot(point.value, ones), dot(counted, ones), 0.0), thread, 1u, WORKGROUP);
        if thread == 0u {
            headers[part * span.count + m] = header + select(vec4(0.0), receipt(span.rows), part == 0u);
        }
    }
}

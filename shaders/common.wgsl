// Shared by every kernel.
//
// The host puts constants in front (WORKGROUP, LANES, MODELS and so on), and writes out each loop
// that is marked `// unroll`, so that no local array is indexed at run time.
//
// X is stored by rows, each padded with zeros to whole vec4s. A model is a vec4 of settings and
// then its weights. The settings are its intercept; the fold that it holds out, or 0; and 1 or 2 if its
// exact or cautious curvature is to stand in for its residuals. Its sums are a header and the gradient.

// The part of the data that one dispatch works on.
struct Span {
    rows: u32,
    // The vec4s in a row.
    vecs: u32,
    // The parts that the rows are shared out among. Each writes its own partial sums.
    parts: u32,
    // The turns of the kernel's main loop.
    trips: u32,
    // For planes: the first model of this dispatch, the floats in a plane, and all the models.
    first: u32,
    stride: u32,
    count: u32,
    // Twin: `Criterion`.
    outputs: u32,
    parameter: f32,
    centre: f32,
    scale: f32,
    offset_gain: f32,
    // For kernels whose models all hold out the same. It pads the struct to a multiple of 16 bytes.
    @size(16) fold: f32,
}

// Stands in a plane for a z whose row was not summed whole.
const UNSOUND = -1.25e38;

// LANES adjacent threads share a row, so a workgroup has this many rows side by side.
const TEAMS = WORKGROUP / LANES;

// A dispatch may be wider than one dimension allows, so its workgroups form a grid, which can have
// some to spare.
struct Grid {
    @builtin(workgroup_id) id: vec3<u32>,
    @builtin(num_workgroups) size: vec3<u32>,
}

fn workgroup_index(grid: Grid) -> u32 {
    return grid.id.y * grid.size.x + grid.id.x;
}

// Added once to a dispatch's header, whose z counts the rows that were really summed. A finished
// dispatch thus leaves z = 0 and w = 1, and the host checks both: some drivers end long loops, or
// whole submissions, without a word.
fn receipt(rows: u32) -> vec4<f32> {
    return vec4(0.0, 0.0, -f32(rows), 1.0);
}

var<workgroup> sh_values: array<vec4<f32>, WORKGROUP>;

fn exchange_and_add(value: vec4<f32>, thread: u32, stride: u32, count: u32) -> vec4<f32> {
    sh_values[thread] = value;
    workgroupBarrier();
    let first = thread & ~((count - 1u) * stride);
    var sum = vec4(0.0);
    for (var k = 0u; k < count; k++) {
        sum += sh_values[first + k * stride];
    }
    workgroupBarrier();
    return sum;
}

// Sums `value` over sets of `count` threads that lie `stride` apart, in a fixed order, and gives
// each its set's sum. Both are powers of two. The whole workgroup must call this together.
fn workgroup_sum(value: vec4<f32>, thread: u32, stride: u32, count: u32) -> vec4<f32> {
    var sum = value;
    if count > 1u {
        sum = exchange_and_add(sum, thread, stride, min(count, 16u));
    }
    if count > 16u {
        sum = exchange_and_add(sum, thread, 16u * stride, count / 16u);
    }
    return sum;
}

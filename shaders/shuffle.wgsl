// Copies the next rows of an epoch's order to a window, a vec4 a thread. A dispatch serves one
// source shard, and leaves rows of other shards to theirs.

@group(0) @binding(0) var<uniform> shuffle: Shuffle;
@group(0) @binding(1) var<storage, read> clocks: array<Clock>;
@group(0) @binding(2) var<storage, read> source_x: array<Stored>;
@group(0) @binding(3) var<storage, read> source_y: array<f32>;
@group(0) @binding(4) var<storage, read_write> x: array<Stored>;
@group(0) @binding(5) var<storage, read_write> y: array<f32>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let index = workgroup_index(grid) * WORKGROUP + thread;
    let row = index / shuffle.vecs;
    let column = index % shuffle.vecs;
    let position = shuffle.first + clocks[0].steps * shuffle.batch + row;
    if row >= shuffle.rows || position >= shuffle.all_rows {
        return;
    }
    // A row before the shard wraps round to a large number.
    let source = row_at(shuffle, position) - shuffle.source_first;
    if source < shuffle.source_rows {
        x[index] = source_x[source * shuffle.vecs + column];
        if column == 0u {
            for (var k = 0u; k < LABELS; k++) { // unroll
                y[row * LABELS + k] = source_y[source * LABELS + k];
            }
        }
    }
}

// Writes chosen rows of a sparse matrix out in full, for the curvature of narrow data. A thread looks
// up one value. Here `transfer.source_offset` is the first row.

@group(0) @binding(0) var<uniform> transfer: Transfer;
@group(0) @binding(1) var<storage, read> entries: array<Entry>;
@group(0) @binding(2) var<storage, read> list: array<u32>;
@group(0) @binding(3) var<storage, read_write> destination: array<f32>;
@group(0) @binding(4) var<storage, read> starts: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let index = workgroup_index(grid) * WORKGROUP + thread;
    var row = index / transfer.width;
    if row >= transfer.rows {
        return;
    }
    if transfer.listed == 1u {
        row = list[row];
    }
    let wanted = 4u + index % transfer.width;
    var low = starts[transfer.source_offset + row];
    var high = starts[transfer.source_offset + row + 1u];
    var value = 0.0;
    while low < high {
        let middle = (low + high) / 2u;
        let entry = entries[middle];
        value = select(value, entry.value, entry.index == wanted);
        low = select(low, middle + 1u, entry.index <= wanted);
        high = select(high, middle, entry.index >= wanted);
    }
    destination[index] = value;
}

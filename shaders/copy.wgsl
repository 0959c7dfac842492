// Copies chosen rows of a matrix of words to another, whose rows may be padded.

@group(0) @binding(0) var<uniform> transfer: Transfer;
@group(0) @binding(1) var<storage, read> source: array<u32>;
@group(0) @binding(2) var<storage, read> list: array<u32>;
@group(0) @binding(3) var<storage, read_write> destination: array<u32>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let index = workgroup_index(grid) * WORKGROUP + thread;
    let row = index / transfer.width;
    let column = index % transfer.width;
    if row >= transfer.rows {
        return;
    }
    var source_row = row;
    if transfer.listed == 1u {
        source_row = list[row];
    }
    let value = source[transfer.source_offset + source_row * transfer.source_stride + column];
    destination[row * transfer.destination_stride + column] = value;
}

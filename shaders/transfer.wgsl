// A copy of chosen rows.
struct Transfer {
    rows: u32,
    width: u32,
    source_offset: u32,
    source_stride: u32,
    destination_stride: u32,
    // 1 if `list` names the rows, 0 if they follow one another.
    listed: u32,
}

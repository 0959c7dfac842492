// The order in which an epoch visits the rows. Twin: src/data/order.rs.

struct Shuffle {
    key: vec2<u32>,
    grid: vec2<u32>,
    shuffled: u32,
    all_rows: u32,
    // The position of the window's first row before any step, and how far each step moves it.
    first: u32,
    batch: u32,
    rows: u32,
    vecs: u32,
    source_first: u32,
    source_rows: u32,
}

fn shift(value: u32, size: u32, input: u32) -> u32 {
    var hash = input * 0x85ebca6bu;
    hash = (hash ^ (hash >> 15u)) * 0xc2b2ae35u;
    let sum = value + (((hash >> 16u) * size) >> 16u);
    return select(sum, sum - size, sum >= size);
}

fn row_at(shuffle: Shuffle, position: u32) -> u32 {
    var left = position / shuffle.grid.y;
    var right = position % shuffle.grid.y;
    var done = shuffle.shuffled == 0u;
    while !done {
        var key = shuffle.key;
        for (var turn = 0u; turn < 3u; turn++) { // unroll
            left = shift(left, shuffle.grid.x, right ^ key.x);
            right = shift(right, shuffle.grid.y, left ^ key.y);
            key += vec2(0x9e3779b9u);
        }
        done = left * shuffle.grid.y + right < shuffle.all_rows;
    }
    return left * shuffle.grid.y + right;
}

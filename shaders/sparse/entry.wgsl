// A stored value of a sparse matrix. In a row, its index is its weight's among a model's floats.
struct Entry {
    index: u32,
    value: f32,
}

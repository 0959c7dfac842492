// Whether `row_sum` adds 1, 2, …, LANES correctly. A kernel that finds not leaves its rows
// uncounted, and the host falls back from subgroups to barriers.
fn row_sum_is_sound(invocation: Invocation) -> bool {
    let own = f32(thread_index(invocation) % LANES + 1u);
    return row_sum(vec4(own), invocation).x == f32(LANES * (LANES + 1u) / 2u);
}

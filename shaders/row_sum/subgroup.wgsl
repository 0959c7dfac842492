// Sums over the lanes of a row by subgroup shuffles. The subgroup size is only known at run time.

struct Invocation {
    @builtin(subgroup_id) subgroup: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) size: u32,
}

// Threads are numbered by subgroup, since the local index need not follow subgroups.
fn thread_index(invocation: Invocation) -> u32 {
    return invocation.subgroup * invocation.size + invocation.lane;
}

fn row_sum(value: vec4<f32>, invocation: Invocation) -> vec4<f32> {
    var sum = value;
    for (var level = 0u; level < LANE_LEVELS; level++) { // unroll
        if (1u << level) < invocation.size {
            sum += subgroupShuffleXor(sum, 1u << level);
        }
    }
    // A row that spans several subgroups adds theirs up. No subgroup is smaller than 4.
    if LANES > 4u && LANES > invocation.size {
        sum = workgroup_sum(sum, thread_index(invocation), invocation.size, LANES / invocation.size);
    }
    return sum;
}

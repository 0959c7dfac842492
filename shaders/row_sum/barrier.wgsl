// Sums over the lanes of a row through workgroup memory, for adapters without subgroups.

struct Invocation {
    @builtin(local_invocation_index) index: u32,
}

fn thread_index(invocation: Invocation) -> u32 {
    return invocation.index;
}

fn row_sum(value: vec4<f32>, invocation: Invocation) -> vec4<f32> {
    return workgroup_sum(value, invocation.index, 1u, LANES);
}

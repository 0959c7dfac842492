// One step after a pass, with a workgroup for each model. It turns the totals into a cost and a
// gradient, moves the position, writes the model for the next pass, and clears the totals. A wide
// model has helpers, which move all but its first columns in a dispatch of their own beforehand.
// Twin: `Coordinates`.

struct Update {
    rows: u32,
    vecs: u32,
    models: u32,
    // The vec4s that a workgroup moves, and the helpers of each model.
    share: u32,
    helpers: u32,
    // 1 in the helpers' dispatch.
    helping: u32,
}

@group(0) @binding(0) var<uniform> plan: Update;
@group(0) @binding(1) var<storage, read> rules: array<StepRule>;
@group(0) @binding(2) var<storage, read_write> coordinates: array<Coordinate>;
@group(0) @binding(3) var<storage, read_write> clocks: array<Clock>;
@group(0) @binding(4) var<storage, read_write> totals: array<vec4<f32>>;
@group(0) @binding(5) var<storage, read_write> models: array<vec4<f32>>;
// The header of each step and model, with the cost in place of the loss.
@group(0) @binding(6) var<storage, read_write> history: array<vec4<f32>>;
@group(0) @binding(7) var<storage, read_write> helped: array<vec4<f32>>;

@compute @workgroup_size(WORKGROUP)
fn main(@builtin(local_invocation_index) thread: u32, grid: Grid) {
    let index = workgroup_index(grid);
    let a_model = select(1u, plan.helpers, plan.helping == 1u);
    let model = index / a_model;
    if model >= plan.models {
        return;
    }
    let first = model * (plan.vecs + 1u);
    let header = totals[first];
    let now = clocks[model].steps;
    let means = header.xy / f32(plan.rows);
    storageBarrier();

    // The penalty before the step, and the intercept after it.
    var sums = vec4(0.0);
    let start = (index % a_model + plan.helping) * plan.share;
    for (var column = start + thread; column < min(start + plan.share, plan.vecs + 1u); column += WORKGROUP) {
        let is_intercept = column == 0u;
        let unit = select(vec4(0.0), vec4(1.0, 0.0, 0.0, 0.0), is_intercept);
        let old = coordinates[first + column];
        let own_means = select(totals[first + column] / f32(plan.rows), unit * means.x, is_intercept);
        let next = advance(old, rules[now], own_means, means.x);
        sums.x += 0.5 * dot(old.penalty * old.position, old.position) + dot(old.l1, abs(old.position));
        sums.y += dot(old.shift + unit, next.position);
        coordinates[first + column] = next;
        // The first of a model also holds its fold, and gets its intercept below.
        if !is_intercept {
            models[first + column] = next.position;
        }
        totals[first + column] = vec4(0.0);
    }
    for (var helper = thread; plan.helping == 0u && helper < plan.helpers; helper += WORKGROUP) {
        sums += helped[model * plan.helpers + helper];
    }
    sums = workgroup_sum(sums, thread, 1u, WORKGROUP);

    if thread == 0u && plan.helping == 1u {
        helped[index] = sums;
    } else if thread == 0u {
        models[first].x = sums.y;
        history[now * plan.models + model] = vec4(0.0, means.y + sums.x, header.zw);
        clocks[model].steps = now + 1u;
    }
}

// Mini-batch steps on shuffled sparse rows, read where they lie. LANES threads share a row, and
// `plan.parts` workgroups share a model.
//
// A step has two phases: `scatter` adds each row's gradient to its columns' sums, and `update` moves
// the coordinates. One workgroup can take many steps in a dispatch. Several need a dispatch for each
// phase and shard. The sums are 64-bit integers, so the order of the additions cannot change them.

struct SparseSteps {
    shuffle: Shuffle,
    span: Span,
    phases: u32,
    steps: u32,
    parts: u32,
    models: u32,
    // The vec4s of a model that every step moves. The rest move when a batch has one of their columns.
    eager: u32,
    // The steps of the whole call.
    all_steps: u32,
}

const SCATTER = 1u;
const UPDATE = 2u;
// Brings every coordinate to the end of the call.
const FINISH = 4u;
// For softmax, before a scatter: only finds each row's z, which all classes need.
const HYPOTHESIS = 8u;
// A mean gradient of 1 is this many units of a sum's high word.
const UNIT = 16.0;
// Each vec4 of a model has two words for each of its sums, and then the steps that it has taken. In
// front of them, a model has its next step to scatter, its next to update, and the rows summed.
const WORDS = 9u;
const FRONT = 3u;

@group(0) @binding(0) var<uniform> plan: SparseSteps;
@group(0) @binding(1) var<storage, read> rules: array<StepRule>;
@group(0) @binding(2) var<storage, read> starts: array<u32>;
@group(0) @binding(3) var<storage, read> entries: array<Entry>;
@group(0) @binding(4) var<storage, read> y: array<f32>;
@group(0) @binding(5) var<storage, read_write> coordinates: array<Coordinate>;
@group(0) @binding(6) var<storage, read_write> words: array<atomic<u32>>;
// For each model, each part's share of the z of a row of zeros. Then, for softmax, the z of each
// model and row of the batch.
@group(0) @binding(7) var<storage, read_write> intercepts: array<f32>;

var<private> model: u32;
var<private> part: u32;
var<private> thread: u32;
var<private> within: u32;

fn place_of_z(of_model: u32) -> u32 {
    return plan.models * WORKGROUP + of_model * plan.shuffle.batch + min(within, plan.shuffle.batch - 1u);
}

fn output(index: u32) -> vec4<f32> {
    return vec4(intercepts[place_of_z(model - model % plan.span.outputs + index)]);
}

fn front() -> u32 {
    return model * (FRONT + WORDS * (plan.shuffle.vecs + 1u));
}

fn words_of(column: u32) -> u32 {
    return front() + FRONT + WORDS * column;
}

fn place_of(column: u32) -> u32 {
    return model * (plan.shuffle.vecs + 1u) + column;
}

fn add_to_sum(index: u32, value: f32) {
    let size = min(abs(value) * UNIT, 1e9);
    var high = u32(size);
    var low = u32(fract(size) * 4294967296.0);
    if value < 0.0 {
        high = ~high + u32(low == 0u);
        low = ~low + 1u;
    }
    let at = words_of(index / 4u) + 2u * (index % 4u);
    high += u32(atomicAdd(&words[at], low) + low < low);
    atomicAdd(&words[at + 1u], high);
}

fn to_float(low: u32, high: u32) -> f32 {
    // With the low word taken as signed, a small negative sum is not the difference of two large.
    return (f32(bitcast<i32>(high + (low >> 31u))) + f32(bitcast<i32>(low)) / 4294967296.0) / UNIT;
}

fn take_sums(column: u32) -> vec4<f32> {
    var sums: vec4<f32>;
    for (var k = 0u; k < 4u; k++) { // unroll
        let at = words_of(column) + 2u * k;
        sums[k] = to_float(atomicExchange(&words[at], 0u), atomicExchange(&words[at + 1u], 0u));
    }
    return sums;
}

fn after_steps(column: u32, taken: u32, now: u32) -> Coordinate {
    let rule = rules[taken];
    return catch_up(coordinates[place_of(column)], rule, f32(now - taken), rules[now].elapsed - rule.elapsed);
}

// This team's row on a trip over the batch of step `now`: its entries, its place in the shard, and 1.
// All zero if there is none, or it lies in another shard.
fn row_of(now: u32, trip: u32) -> vec4<u32> {
    within = (trip * plan.parts + part) * TEAMS + thread / LANES;
    let position = plan.shuffle.first + now * plan.shuffle.batch + within;
    if within >= plan.shuffle.batch || position >= plan.shuffle.all_rows {
        return vec4(0u);
    }
    let row = row_at(plan.shuffle, position) - plan.shuffle.source_first;
    if row >= plan.shuffle.source_rows {
        return vec4(0u);
    }
    return vec4(starts[row], starts[row + 1u], row, 1u);
}

fn trips() -> u32 {
    return (plan.shuffle.batch + plan.parts * TEAMS - 1u) / (plan.parts * TEAMS);
}

fn scatter(now: u32, invocation: Invocation) {
    let intercept = workgroup_sum(vec4(intercepts[model * WORKGROUP + thread]), thread, 1u, WORKGROUP).x;
    let batch = min(plan.shuffle.batch, plan.shuffle.all_rows - plan.shuffle.first - now * plan.shuffle.batch);
    var residuals = 0.0;
    var counted = 0u;
    for (var trip = 0u; trip < trips(); trip++) {
        let row = row_of(now, trip);
        // The product, and the entries that went into it.
        var sums = vec4(0.0);
        for (var k = row.x + thread % LANES; k < row.y; k += LANES) {
            let entry = entries[k];
            let column = entry.index / 4u;
            var position = coordinates[place_of(column)].position;
            if column >= plan.eager {
                position = after_steps(column, atomicLoad(&words[words_of(column) + 8u]), now).position;
            }
            // Picked by a mask, since an index would move the vector out of registers.
            let own = select(vec4(0.0), position, vec4(entry.index % 4u) == vec4(0u, 1u, 2u, 3u));
            sums += vec4(entry.value * dot(own, vec4(1.0)), 1.0, 0.0, 0.0);
        }
        sums = row_sum(sums, invocation);
        let z = vec4(sums.x + intercept);
        let labels = labels_of(vec4(row.z));
        let present = vec4(row.w == 1u);
        if plan.phases == HYPOTHESIS {
            if present.x && thread % LANES == 0u {
                intercepts[place_of_z(model)] = z.x;
            }
            continue;
        }
        var point: Pointwise;
        if SOFTMAX == 1u {
            let normaliser = normalise(plan.span.outputs, labels.targets);
            point = weighted(softmax_at(z, model % plan.span.outputs, labels.targets, normaliser), labels, present, plan.span.fold);
        } else {
            point = row_loss(z, labels, present, plan.span.fold, plan.span);
        }
        let residual = point.slope.x / f32(batch);
        for (var k = row.x + thread % LANES; k < row.y; k += LANES) {
            add_to_sum(entries[k].index, residual * entries[k].value);
        }
        residuals += residual;
        counted += row.w * u32(sums.y == f32(row.y - row.x));
    }
    if thread % LANES == 0u && counted > 0u {
        // Steps take turns between two sums, so that one is cleared while the other is read.
        add_to_sum(now % 2u, residuals);
        atomicAdd(&words[front() + 2u], counted);
    }
}

fn update(now: u32) {
    if plan.eager <= plan.shuffle.vecs {
        for (var trip = 0u; trip < trips(); trip++) {
            let row = row_of(now, trip);
            for (var k = row.x + thread % LANES; k < row.y; k += LANES) {
                let column = entries[k].index / 4u;
                if column >= plan.eager {
                    // The first thread to reach these coordinates moves them.
                    let taken = atomicExchange(&words[words_of(column) + 8u], now + 1u);
                    if taken <= now {
                        let old = after_steps(column, taken, now);
                        coordinates[place_of(column)] = advance(old, rules[now], take_sums(column), 0.0);
                    }
                }
            }
        }
    }
    if plan.shuffle.source_first > 0u {
        return;
    }

    let own = words_of(0u) + 2u * (now % 2u);
    let mean_residual = to_float(atomicLoad(&words[own]), atomicLoad(&words[own + 1u]));
    var intercept = 0.0;
    for (var column = part * WORKGROUP + thread; column < plan.eager; column += plan.parts * WORKGROUP) {
        let unit = vec4(f32(column == 0u), 0.0, 0.0, 0.0);
        var means = unit * mean_residual;
        if column == 0u {
            let other = words_of(0u) + 2u * ((now + 1u) % 2u);
            atomicStore(&words[other], 0u);
            atomicStore(&words[other + 1u], 0u);
        } else {
            means = take_sums(column);
        }
        let next = advance(coordinates[place_of(column)], rules[now], means, mean_residual);
        coordinates[place_of(column)] = next;
        intercept += dot(next.shift + unit, next.position);
    }
    intercept = workgroup_sum(vec4(intercept), thread, 1u, WORKGROUP).x;
    if thread == 0u {
        intercepts[model * WORKGROUP + part] = intercept;
    }
}

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation, grid: Grid) {
    model = workgroup_index(grid) / plan.parts;
    part = workgroup_index(grid) % plan.parts;
    thread = thread_index(invocation);
    if model >= plan.models {
        return;
    }
    if plan.phases == FINISH {
        for (var column = plan.eager + part * WORKGROUP + thread; column <= plan.shuffle.vecs; column += plan.parts * WORKGROUP) {
            coordinates[place_of(column)] = after_steps(column, atomicLoad(&words[words_of(column) + 8u]), plan.all_steps);
        }
        return;
    }

    // A dispatch of one phase reads one counter and writes the other.
    let began = atomicLoad(&words[front() + u32(plan.phases == UPDATE)]);
    for (var taken = 0u; taken < plan.steps; taken++) {
        if (plan.phases & (SCATTER | HYPOTHESIS)) != 0u {
            scatter(began + taken, invocation);
        }
        storageBarrier();
        if (plan.phases & UPDATE) != 0u {
            update(began + taken);
        }
        storageBarrier();
    }
    if part == 0u && thread == 0u {
        let scattered_only = (plan.phases & UPDATE) == 0u;
        atomicStore(&words[front() + u32(scattered_only)], select(began + plan.steps, began, scattered_only));
    }
}

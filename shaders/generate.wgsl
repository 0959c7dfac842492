// Makes a shard of synthetic data in place. LANES threads share a row.
// Twin: src/data/synthetic.rs.

struct Generation {
    key: vec2<u32>,
    first_row: u32,
    rows: u32,
    vecs: u32,
    logistic: u32,
    noise: f32,
    common_share: f32,
    own_share: f32,
    intercept: f32,
}

// All zero in the padding, which so stays zero.
struct ColumnRecipe {
    weight: vec4<f32>,
    scale: vec4<f32>,
    mean: vec4<f32>,
}

const SHARED_FACTOR = 0xffffffffu;
const NOISE = 0xfffffffeu;

@group(0) @binding(0) var<uniform> recipe: Generation;
@group(0) @binding(1) var<storage, read> columns: array<ColumnRecipe>;
@group(0) @binding(2) var<storage, read_write> x: array<vec4<f32>>;
@group(0) @binding(3) var<storage, read_write> y: array<f32>;

fn bits_at(row: u32, pair: u32) -> vec2<u32> {
    return threefry(recipe.key, vec2(recipe.first_row + row, pair));
}

@compute @workgroup_size(WORKGROUP)
fn main(invocation: Invocation, grid: Grid) {
    let thread = thread_index(invocation);
    let row = workgroup_index(grid) * TEAMS + thread / LANES;
    let present = row < recipe.rows;

    let factor = recipe.common_share * normal_pair(bits_at(row, SHARED_FACTOR)).x;
    var z = vec4(0.0);
    for (var column = thread % LANES; present && column < recipe.vecs; column += LANES) {
        let own = vec4(normal_pair(bits_at(row, 2u * column)), normal_pair(bits_at(row, 2u * column + 1u)));
        let v = factor + recipe.own_share * own;
        let settings = columns[column];
        z += settings.weight * v;
        x[row * recipe.vecs + column] = settings.scale * v + settings.mean;
    }
    let signal = recipe.intercept + dot(row_sum(z, invocation), vec4(1.0));

    if present && thread % LANES == 0u {
        let bits = bits_at(row, NOISE);
        if recipe.logistic == 1u {
            y[row] = f32(signal + recipe.noise * logistic_deviate(bits.x) > 0.0);
        } else {
            y[row] = signal + recipe.noise * normal_pair(bits).x;
        }
    }
}

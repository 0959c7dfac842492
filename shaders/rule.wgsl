// The update rule. Twin: `Step` and `Working::advance` in src/backend/descent.rs.

struct StepRule {
    rate: f32,
    trust: f32,
    momentum: f32,
    direct: f32,
    carry: f32,
    memory: f32,
    weight: f32,
    ceiling: f32,
    // The sum of the rates of the call's earlier steps.
    elapsed: f32,
}

// Four coordinates of one model. The intercept has the first such to itself.
struct Coordinate {
    position: vec4<f32>,
    first: vec4<f32>,
    second: vec4<f32>,
    excursions: vec4<f32>,
    anchor: vec4<f32>,
    rate: vec4<f32>,
    epsilon: vec4<f32>,
    shift: vec4<f32>,
    penalty: vec4<f32>,
    l1: vec4<f32>,
}

// How far one model has come in this call.
struct Clock {
    steps: u32,
    // The rows that `steps.wgsl` has summed, for the host to check.
    rows: u32,
}

// `means` holds the means of residual·u, and `mean_residual` that of the residual.
fn advance(old: Coordinate, rule: StepRule, means: vec4<f32>, mean_residual: f32) -> Coordinate {
    var next = old;
    let gradient = rule.trust * (means + old.shift * mean_residual) + old.penalty * old.position;
    next.first = rule.momentum * old.first + gradient;
    var rate = old.rate * rule.rate;
    if rule.weight > 0.0 {
        next.second = rule.memory * old.second + gradient * gradient;
        rate /= sqrt(rule.weight * next.second) + old.epsilon + 1e-30;
    }
    rate = select(rate, rule.ceiling / old.penalty, rate * old.penalty > vec4(rule.ceiling));
    next.position -= rate * (rule.direct * gradient + rule.carry * next.first);
    let reach = rate * (rule.direct + rule.carry);
    let pulled = clamp(next.position, -reach * old.l1, reach * old.l1);
    next.position -= pulled;
    if rule.momentum > 0.0 {
        next.first += pulled / max(reach, vec4(1e-30));
    }
    next.excursions += next.position - old.anchor;
    return next;
}

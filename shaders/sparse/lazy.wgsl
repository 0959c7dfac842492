// Four coordinates after `count` steps in which only their penalty acted. `rule` is the first of
// those, and `rates` the sum of their rates. Twin: `Lazy::catch_up` in src/backend/lazy.rs.
fn catch_up(old: Coordinate, rule: StepRule, count: f32, rates: f32) -> Coordinate {
    var next = old;
    let pull = old.penalty * old.position;
    var rate = old.rate * (rates / max(count, 1.0));
    if rule.weight > 0.0 {
        rate /= 0.5 * (sqrt(old.second + pull * pull) + sqrt(old.second + count * pull * pull)) + old.epsilon + 1e-30;
    }
    let lost = min(rate * old.penalty, vec4(rule.ceiling));
    let power = count * select(log(max(1.0 - lost, vec4(1e-30))), ln_1p(-min(lost, vec4(0.5))), lost <= vec4(0.5));
    // 1 − exp(power), by its series where that would cancel.
    let small = -power * (1.0 + power / 2.0 * (1.0 + power / 3.0 * (1.0 + power / 4.0 * (1.0 + power / 5.0))));
    let gone = select(1.0 - exp(power), small, power > vec4(-0.1));
    let series = select(vec4(count), gone / max(lost, vec4(1e-30)), lost > vec4(1e-30));
    if rule.weight > 0.0 {
        next.second += pull * pull * series * (2.0 - gone) / (2.0 - lost);
    }
    let shrunk = abs(old.position) * (1.0 - gone);
    let taken = select(rate, rule.ceiling / old.penalty, rate * old.penalty > vec4(rule.ceiling)) * old.l1 * series;
    next.position = sign(old.position) * max(abs(old.position) - (abs(old.position) * gone + taken), vec4(0.0));
    let share = min(shrunk / max(taken, vec4(1e-30)), vec4(1.0));
    let positions = old.position * (1.0 - lost) * series - sign(old.position) * min(taken, shrunk) * 0.5 * (count + 1.0);
    next.excursions += share * positions - count * old.anchor;
    return next;
}

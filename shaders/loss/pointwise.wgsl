// A loss at four rows. Each loss file defines
// `fn loss_at(z: vec4<f32>, t: vec4<f32>, span: Span) -> Pointwise`, for stored targets t.
// Twins: src/loss/.

struct Pointwise {
    value: vec4<f32>,
    slope: vec4<f32>,
    curvature: vec4<f32>,
    cautious: vec4<f32>,
}

fn cautious_within(value: vec4<f32>, slope: vec4<f32>, curvature: vec4<f32>, reach: vec4<f32>) -> Pointwise {
    return Pointwise(value, slope, curvature, max(curvature, abs(slope) / reach));
}

// A row has LABELS floats in `y`: its target alone, or that, its weight, its offset and its fold.
struct Labels {
    targets: vec4<f32>,
    weights: vec4<f32>,
    offsets: vec4<f32>,
    folds: vec4<f32>,
}

fn label(rows: vec4<u32>, index: u32) -> vec4<f32> {
    let at = rows * LABELS + index;
    return vec4(y[at.x], y[at.y], y[at.z], y[at.w]);
}

fn labels_of(rows: vec4<u32>) -> Labels {
    if LABELS == 1u {
        return Labels(label(rows, 0u), vec4(1.0), vec4(0.0), vec4(0.0));
    }
    return Labels(label(rows, 0u), label(rows, 1u), label(rows, 2u), label(rows, 3u));
}

// `point` times the rows' weights, which are 0 where they are not `present` or are in `fold`.
fn weighted(point: Pointwise, labels: Labels, present: vec4<bool>, fold: f32) -> Pointwise {
    let counts = present & ((labels.folds != vec4(fold)) | vec4(fold == 0.0));
    let zero = vec4(0.0);
    return Pointwise(
        select(zero, labels.weights * point.value, counts),
        select(zero, labels.weights * point.slope, counts),
        select(zero, labels.weights * point.curvature, counts),
        select(zero, labels.weights * point.cautious, counts),
    );
}

fn row_loss(z: vec4<f32>, labels: Labels, present: vec4<bool>, fold: f32, span: Span) -> Pointwise {
    return weighted(loss_at(z + span.offset_gain * labels.offsets, labels.targets, span), labels, present, fold);
}

//! The structs that Rust and WGSL share. A test compares each with its WGSL twin of the same name,
//! field by field.

use bytemuck::{Pod, Zeroable};

use crate::loss::{Criterion, Weighting};

pub(super) type Vec4 = [f32; 4];

macro_rules! shared_structs {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
            pub(super) struct $name { $(pub $field: $type),* }
        )*

        /// Each struct's name and size, and its fields' names and offsets.
        #[cfg(test)]
        pub(super) const LAYOUTS: &[(&str, usize, &[(&str, usize)])] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), std::mem::offset_of!($name, $field))),*],
        )),*];
    };
}

shared_structs! {
    Span {
        rows: u32,
        vecs: u32,
        parts: u32,
        trips: u32,
        first: u32,
        stride: u32,
        count: u32,
        outputs: u32,
        parameter: f32,
        centre: f32,
        scale: f32,
        offset_gain: f32,
        fold: Vec4,
    }
    StepRule {
        rate: f32, trust: f32, momentum: f32, direct: f32, carry: f32, memory: f32, weight: f32,
        ceiling: f32,
        elapsed: f32,
    }
    Coordinate {
        position: Vec4, first: Vec4, second: Vec4, excursions: Vec4, anchor: Vec4, rate: Vec4,
        epsilon: Vec4, shift: Vec4, penalty: Vec4,
        l1: Vec4,
    }
    Update { rows: u32, vecs: u32, models: u32, share: u32, helpers: u32, helping: u32 }
    Entry { index: u32, value: f32 }
    Level {
        segments: u32,
        first_model: u32,
        input_stride: u32,
        output_stride: u32,
        partial_stride: u32,
        from_partials: u32,
        squares: u32,
    }
    SparseSteps {
        shuffle: Shuffle,
        span: Span,
        phases: u32,
        steps: u32,
        parts: u32,
        models: u32,
        eager: u32,
        all_steps: u32,
    }
    Clock { steps: u32, rows: u32 }
    Shuffle {
        key: [u32; 2], grid: [u32; 2], shuffled: u32, all_rows: u32, first: u32, batch: u32,
        rows: u32, vecs: u32, source_first: u32, source_rows: u32,
    }
    Transfer {
        rows: u32, width: u32, source_offset: u32, source_stride: u32, destination_stride: u32,
        listed: u32,
    }
    Findings {
        min: f32, max: f32, shift: f32, sum: f32, squares: f32, count: u32, between: u32,
        bad_row: u32,
    }
    ColumnScaling { centre: f32, gain: f32, classes: u32 }
    Generation {
        key: [u32; 2], first_row: u32, rows: u32, vecs: u32, logistic: u32, noise: f32,
        common_share: f32, own_share: f32, intercept: f32,
    }
    ColumnRecipe { weight: Vec4, scale: Vec4, mean: Vec4 }
}

impl Span {
    pub fn new(rows: usize, vecs: usize, parts: usize, trips: usize) -> Self {
        Self {
            rows: rows as u32,
            vecs: vecs as u32,
            parts: parts as u32,
            trips: trips as u32,
            ..Self::default()
        }
    }

    pub fn with(self, loss: Criterion) -> Self {
        let [parameter, centre, scale, offset_gain] =
            [loss.parameter, loss.centre, loss.scale, loss.offset_gain].map(|value| value as f32);
        Self {
            outputs: loss.outputs as u32,
            parameter,
            centre,
            scale,
            offset_gain,
            fold: [loss.fold.into(); 4],
            ..self
        }
    }
}

/// Values four at a time, the last padded with zeros.
pub(super) fn vec4s(values: &[f32]) -> impl Iterator<Item = Vec4> {
    values.chunks(4).map(|four| std::array::from_fn(|k| four.get(k).copied().unwrap_or(0.0)))
}

/// A model, or any vector of that form, as the shaders have it: the intercept has a vec4 to itself.
pub(super) fn pack(model: &ndarray::ArrayRef1<f64>) -> Vec<Vec4> {
    let narrow: Vec<f32> = model.iter().map(|&value| value as f32).collect();
    vec4s(&narrow[..1]).chain(vec4s(&narrow[1..])).collect()
}

/// As [`pack`], with the model's other settings: see `shaders/common.wgsl`.
pub(super) fn pack_with(
    model: &ndarray::ArrayRef1<f64>,
    fold: u8,
    weighting: Option<Weighting>,
) -> Vec<Vec4> {
    let mut packed = pack(model);
    packed[0][1] = fold.into();
    packed[0][2] =
        weighting.map_or(0.0, |weighting| if weighting == Weighting::Exact { 1.0 } else { 2.0 });
    packed
}

/// Where [`pack`] puts the value at `index`.
pub(super) fn packed_index(index: usize) -> usize {
    if index == 0 { 0 } else { index + 3 }
}

/// The inverse of [`pack`], for `width` features.
pub(super) fn unpack(packed: &[Vec4], width: usize) -> ndarray::Array1<f64> {
    (0..=width).map(|index| packed.as_flattened()[packed_index(index)].into()).collect()
}

//! Puts each kernel's WGSL together from the files in `shaders/`.

use std::fmt::Write;

use super::geometry::{Geometry, WORKGROUP};
use crate::backend::Storage;
use crate::loss::Loss;

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("../../../shaders/", $name, ".wgsl"))
    };
}

/// A stage, named as its file is. The last three are in `shaders/sparse/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Stage {
    Fused(Loss),
    Hypothesis,
    Residuals(Loss),
    Gradient,
    Curvature,
    Reduce,
    Update,
    Steps(Loss),
    Shuffle,
    Read,
    Copy,
    Survey,
    Scale,
    Generate,
    Product,
    Densify,
    SparseSteps(Loss),
}

/// A stage with everything that is fixed when it is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kernel {
    pub stage: Stage,
    pub lanes: u32,
    /// The vec4s of a row that each lane holds.
    pub vecs: u32,
    pub rows: u32,
    pub models: u32,
    pub subgroups: bool,
    pub checks: bool,
    /// How a dense X is stored.
    pub storage: Storage,
    /// The floats of `y` for each row.
    pub labels: u32,
}

impl Kernel {
    /// The stage with one lane, one model and no subgroups.
    pub fn plain(stage: Stage) -> Self {
        Self {
            stage,
            lanes: 1,
            vecs: 1,
            rows: 1,
            models: 1,
            subgroups: false,
            checks: true,
            storage: Storage::F32,
            labels: 1,
        }
    }

    /// A stage whose lanes share rows as `geometry` says.
    pub fn shaped(stage: Stage, geometry: &Geometry, models: usize) -> Self {
        let Geometry { lanes, subgroups, checks, .. } = *geometry;
        Self { lanes, subgroups, checks, models: models as u32, ..Self::plain(stage) }
    }

    pub fn reading(self, storage: Storage) -> Self {
        Self { storage, ..self }
    }

    pub fn labelled(self, labels: usize) -> Self {
        Self { labels: labels as u32, ..self }
    }

    pub fn source(&self) -> String {
        let row_sum =
            if self.subgroups { wgsl!("row_sum/subgroup") } else { wgsl!("row_sum/barrier") };
        let with_loss = |loss, stage: &[&'static str]| {
            let loss: &[&'static str] = match loss {
                // Kernels that take softmax call its own functions, and none of these.
                Loss::Squared | Loss::Softmax => &[wgsl!("loss/squared")],
                Loss::Logistic => &[wgsl!("loss/logistic")],
                Loss::Poisson | Loss::Gamma | Loss::Tweedie => &[wgsl!("loss/tweedie")],
                Loss::Huber => &[wgsl!("loss/huber")],
                Loss::SquaredHinge => &[wgsl!("loss/squared_hinge")],
                Loss::Hinge => &[wgsl!("loss/hinge")],
                Loss::Custom(custom) => &[custom.wgsl, wgsl!("loss/custom")],
            };
            [
                &[wgsl!("float"), wgsl!("loss/pointwise"), row_sum, wgsl!("row_sum/self_test")],
                loss,
                stage,
            ]
            .concat()
        };
        let files = match self.stage {
            Stage::Fused(loss) => with_loss(loss, &[wgsl!("fused")]),
            Stage::Hypothesis => vec![row_sum, wgsl!("hypothesis")],
            Stage::Gradient => vec![wgsl!("gradient")],
            Stage::Curvature => vec![wgsl!("curvature")],
            Stage::Reduce => vec![wgsl!("reduce")],
            Stage::Update => vec![wgsl!("rule"), wgsl!("update")],
            Stage::Steps(loss) => with_loss(loss, &[wgsl!("rule"), wgsl!("steps")]),
            Stage::Shuffle => vec![wgsl!("rule"), wgsl!("order"), wgsl!("shuffle")],
            Stage::Read => vec![wgsl!("read")],
            Stage::Copy => vec![wgsl!("transfer"), wgsl!("copy")],
            Stage::Product => vec![wgsl!("sparse/entry"), wgsl!("sparse/product")],
            Stage::Residuals(loss) => with_loss(loss, &[wgsl!("loss/softmax"), wgsl!("residuals")]),
            Stage::Densify => {
                vec![wgsl!("transfer"), wgsl!("sparse/entry"), wgsl!("sparse/densify")]
            }
            Stage::SparseSteps(loss) => with_loss(
                loss,
                &[
                    wgsl!("rule"),
                    wgsl!("order"),
                    wgsl!("sparse/entry"),
                    wgsl!("sparse/lazy"),
                    wgsl!("loss/softmax"),
                    wgsl!("sparse/steps"),
                ],
            ),
            Stage::Survey => vec![wgsl!("survey")],
            Stage::Scale => vec![wgsl!("scale")],
            Stage::Generate => vec![wgsl!("float"), wgsl!("rng"), row_sum, wgsl!("generate")],
        };
        let constants = [
            ("WORKGROUP", WORKGROUP),
            ("LANES", self.lanes),
            ("LANE_LEVELS", self.lanes.ilog2()),
            ("VECS", self.vecs),
            ("ROWS", self.rows),
            ("MODELS", self.models),
            ("LABELS", self.labels),
            (
                "SOFTMAX",
                matches!(
                    self.stage,
                    Stage::Residuals(Loss::Softmax) | Stage::SparseSteps(Loss::Softmax)
                )
                .into(),
            ),
        ];
        let mut source: String =
            constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect();
        let storage = match self.storage {
            Storage::F32 => wgsl!("storage/f32"),
            Storage::F16 => wgsl!("storage/f16"),
        };
        for file in [wgsl!("common"), storage].into_iter().chain(files) {
            unroll(&file.lines().collect::<Vec<_>>(), &constants, &mut source);
        }
        source
    }
}

/// Appends `lines` to `out`, with each `for (var i = 0u; i < N; i++) { // unroll` written out as N
/// blocks in which `i` is a constant. A loop ends at the next brace of the same indentation.
fn unroll(lines: &[&str], constants: &[(&str, u32)], out: &mut String) {
    let mut rest = lines;
    while let [line, after @ ..] = rest {
        rest = after;
        if !line.ends_with("{ // unroll") {
            out.extend([line, "\n"]);
            continue;
        }
        let indent = &line[..line.len() - line.trim_start().len()];
        let words: Vec<&str> = line.split_whitespace().collect();
        let (counter, bound) = (words[2], words[7].trim_end_matches(';'));
        let named = constants.iter().find(|(name, _)| *name == bound).map(|&(_, value)| value);
        let turns = named.or_else(|| bound.trim_end_matches('u').parse().ok());
        let end = rest.iter().position(|line| line.strip_prefix(indent) == Some("}"));
        let (turns, end) = turns.zip(end).expect("a marked loop has a constant bound and an end");
        for turn in 0..turns {
            let _ = writeln!(out, "{indent}{{ const {counter} = {turn}u;");
            unroll(&rest[..=end], constants, out);
        }
        rest = &rest[end + 1..];
    }
}

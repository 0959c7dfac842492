//! The shape of the kernels, chosen by arithmetic for GPU hardware.

use serde::Serialize;

use crate::error::{Result, require};

/// Threads in a workgroup: the most that every adapter allows.
pub(super) const WORKGROUP: u32 = 256;

/// The most vec4s of weights, over all models, that a lane holds. It holds as many of gradient.
const REGISTER_VECS: usize = 8;

/// The most models that a fused kernel serves.
const MOST_MODELS: usize = 4;

/// How the threads of a pass share out the data. `schuss bench --sweep` times the choices.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Geometry {
    /// Threads that share a row: a power of two up to 256. Where that leaves a lane more than 32
    /// columns, a pass takes two kernels and reads X twice.
    pub lanes: u32,
    /// Rows that a thread loads before it uses any: 1 to 4.
    pub rows_in_flight: u32,
    /// Workgroups for a large shard.
    pub workgroups: u32,
    /// Whether lanes add up by subgroup shuffles, where the adapter has them, or through barriers.
    pub subgroups: bool,
    /// Whether shaders keep wgpu's run-time bounds and loop checks.
    pub checks: bool,
}

impl Geometry {
    /// The default for rows of `columns` values and one model.
    pub fn for_width(columns: usize) -> Self {
        Self::for_models(columns.div_ceil(4), 1)
    }

    /// At least 8 lanes where the row has work for them, so that they read 128 contiguous bytes;
    /// beyond that as few as keep a lane's share in registers, since each doubling costs a shuffle.
    pub(super) fn for_models(vecs: usize, models: usize) -> Self {
        let share = if models > MOST_MODELS { 4 } else { (REGISTER_VECS / models).min(4) };
        let lanes =
            vecs.min(8).max(vecs.div_ceil(share)).next_power_of_two().min(WORKGROUP as usize);
        Self {
            lanes: lanes as u32,
            rows_in_flight: if vecs.div_ceil(lanes) <= 4 { 4 } else { 2 },
            workgroups: 1024,
            subgroups: true,
            checks: true,
        }
    }

    /// The geometries worth timing for a width: the default first, then other numbers of lanes and
    /// rows, then each other choice on its own.
    pub fn candidates(columns: usize) -> Vec<Self> {
        let (default, vecs) = (Self::for_width(columns), columns.div_ceil(4));
        let mut all = vec![default];
        for lanes in (0..=WORKGROUP.ilog2()).map(|level| 1 << level) {
            let shaped = Self { lanes, ..default };
            if shaped.fuses(vecs) && (lanes as usize) < 2 * vecs {
                all.extend([1, 2, 4].map(|rows_in_flight| Self { rows_in_flight, ..shaped }));
            }
        }
        all.extend([256, 512, 2048, 4096].map(|workgroups| Self { workgroups, ..default }));
        all.extend([Self { subgroups: false, ..default }, Self { checks: false, ..default }]);
        let mut seen = std::collections::HashSet::new();
        all.retain(|geometry| seen.insert(*geometry));
        all
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { lanes, rows_in_flight: rows, workgroups, .. } = *self;
        let lanes_fit = lanes.is_power_of_two() && lanes <= WORKGROUP;
        require(lanes_fit, "the number of lanes", lanes, "a power of two up to 256")?;
        require((1..=4).contains(&rows), "the number of rows in flight", rows, "from 1 to 4")?;
        let groups_fit = (1..=65_536).contains(&workgroups);
        require(groups_fit, "the number of workgroups", workgroups, "from 1 to 65,536")
    }

    /// The vec4s of a row that each lane holds.
    pub(super) fn share(&self, vecs: usize) -> usize {
        vecs.div_ceil(self.lanes as usize)
    }

    /// Whether rows of `vecs` vec4s fit in registers, so that one kernel does the whole pass.
    pub(super) fn fuses(&self, vecs: usize) -> bool {
        self.share(vecs) <= REGISTER_VECS
    }

    /// The models that one fused kernel can carry, which may be none.
    pub(super) fn most_models(&self, vecs: usize) -> usize {
        MOST_MODELS.min(REGISTER_VECS / self.share(vecs))
    }

    /// The rows that a workgroup has side by side.
    pub(super) fn teams(&self) -> usize {
        (WORKGROUP / self.lanes) as usize
    }
}

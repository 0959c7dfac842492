//! A column of levels, as one sparse indicator column for each.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Category {
    pub input: usize,
    pub levels: usize,
    /// Whether the first level has no indicator, so that the others are measured against it.
    pub baseline: bool,
}

/// Which categories have a baseline. Without one, a category's indicators add up to a column of
/// ones, which only a penalty or a missing intercept leaves room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Baselines {
    All,
    AllButFirst,
    None,
}

impl Baselines {
    pub fn new(penalised: bool, intercept: bool) -> Self {
        match (penalised, intercept) {
            (true, _) => Self::None,
            (false, true) => Self::All,
            (false, false) => Self::AllButFirst,
        }
    }

    /// Whether the category at this place among the categories has one.
    pub fn include(self, place: usize) -> bool {
        self == Self::All || (self == Self::AllButFirst && place > 0)
    }
}

impl Category {
    /// The levels that have an indicator.
    pub fn indicated(&self) -> std::ops::Range<usize> {
        usize::from(self.baseline).min(self.levels)..self.levels
    }

    /// Which of its indicators `value` sets, if any.
    ///
    /// # Errors
    /// If the value is neither a level's index nor the number of levels.
    #[inline]
    pub fn indicator(&self, value: f64) -> Result<Option<usize>, ()> {
        let (level, indicated) = (value as u32 as usize, self.indicated());
        if level as f64 != value || level > self.levels {
            return Err(());
        }
        Ok(indicated.contains(&level).then(|| level - indicated.start))
    }
}

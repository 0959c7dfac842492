//! The range, mean and spread of each column.

/// What one read of a column tells. The summaries of its parts merge into the whole's.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Summary {
    pub count: usize,
    /// The sum of the rows' weights, by which the mean and the deviation are weighted.
    pub weight: f64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    /// The standard deviation, with divisor n.
    pub deviation: f64,
}

/// The summaries of a data set's columns. Those of its parts merge into the whole's.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Survey {
    pub features: Vec<Summary>,
    /// How many of the features, at the start, are dense.
    pub dense: usize,
    /// The values that are stored for the rest.
    pub entries: usize,
    pub target: Summary,
    /// Whether every target is the least or the greatest.
    pub two_valued: bool,
    /// The largest offset in size, if rows have more labels than their targets.
    pub largest_offset: Option<f64>,
    /// The classes that the targets are indices of, if they are. Else 1.
    pub outputs: usize,
    /// Whether some feature column was given in f32.
    pub has_single_precision: bool,
}

impl Survey {
    pub fn merge(mut self, other: Self) -> Self {
        self.features
            .iter_mut()
            .zip(other.features)
            .for_each(|(own, other)| *own = own.merge(other));
        Self {
            entries: self.entries + other.entries,
            has_single_precision: self.has_single_precision || other.has_single_precision,
            largest_offset: self.largest_offset.zip(other.largest_offset).map(|(a, b)| a.max(b)),
            two_valued: self.two_valued
                && other.two_valued
                && self.target.has_two_ends_with(&other.target),
            target: self.target.merge(other.target),
            ..self
        }
    }

    /// The target's two values, if it has exactly two.
    pub fn classes(&self) -> Option<[f64; 2]> {
        let Summary { min, max, .. } = self.target;
        (self.two_valued && min < max).then_some([min, max])
    }
}

impl Summary {
    /// From the sums of (x − `shift`) / `unit` and of its square.
    pub fn from_sums(count: usize, ends: [f64; 2], shift: f64, unit: f64, sums: [f64; 2]) -> Self {
        let [mean, mean_square] = sums.map(|sum| sum / count as f64);
        let deviation = (mean_square - mean * mean).abs().sqrt() * unit;
        Self {
            count,
            weight: count as f64,
            min: ends[0],
            max: ends[1],
            mean: shift + mean * unit,
            deviation,
        }
    }

    /// The summary of two parts together: the variance within them plus that between them.
    pub fn merge(self, other: Self) -> Self {
        let (count, weight) = (self.count + other.count, self.weight + other.weight);
        let [left, right] =
            [self.weight, other.weight].map(|part| part / weight.max(f64::MIN_POSITIVE));
        let step = other.mean - self.mean;
        let within = (self.deviation * left.sqrt()).hypot(other.deviation * right.sqrt());
        Self {
            count,
            weight,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            mean: self.mean + step * right,
            deviation: within.hypot(step * (left * right).sqrt()),
        }
    }

    /// Whether the ends of both ranges come to no more than two values.
    pub fn has_two_ends_with(&self, other: &Self) -> bool {
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        [self.min, self.max, other.min, other.max].iter().all(|&end| end == min || end == max)
    }

    /// The largest |x|.
    pub fn magnitude(&self) -> f64 {
        self.min.abs().max(self.max.abs())
    }

    /// Whether the values differ by no more than f64 rounding, as 0.3 and 0.1 + 0.2 do, or by
    /// too little to divide by.
    pub fn is_constant(&self) -> bool {
        self.max - self.min <= (32.0 * f64::EPSILON * self.magnitude()).max(1e-290)
    }
}

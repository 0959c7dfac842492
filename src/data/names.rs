//! What the columns are called, and how their cells became numbers.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::MAX_SPARSE_COLUMNS;

/// What the columns and the classes are called.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Names {
    /// One name for each feature column.
    pub features: NameList,
    /// How many of those, at the end, only serve [`combine`](crate::Trainer::combine). Usually 0.
    pub auxiliary: usize,
    /// The name of the target column.
    pub target: String,
    /// Names for the target's values in ascending order, if those are classes. By default, the numbers.
    pub classes: Vec<String>,
    /// The names of the columns that the weights and the offsets come from, if they have any.
    pub weights: Option<String>,
    /// See [`weights`](Self::weights).
    pub offset: Option<String>,
    /// The classes' values, once the targets have been replaced by their indices.
    pub(crate) class_values: Arc<[f64]>,
    pub(crate) encodings: Encodings,
    /// Whether some feature column was given in f32 and has been widened to f64.
    pub(crate) has_widened_columns: bool,
}

/// By name, the columns that are more than plain numbers.
pub(crate) type Encodings = Arc<BTreeMap<String, Encoding>>;

/// How the cells of a column become numbers. `fill` stands in for a gap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Encoding {
    Number {
        /// What may stand beside each number, such as `$` or `kg`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unit: Option<String>,
        /// Settles 1.234 where a file does not.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        decimal_comma: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fill: Option<f64>,
    },
    /// False is 0 and true is 1.
    Boolean {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fill: Option<f64>,
    },
    /// Days since 1970-01-01, with the time of day as a fraction.
    Date {
        /// Settles 01/02/2024 where a file does not.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        month_first: Option<bool>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fill: Option<f64>,
    },
    /// The index of a level. The number of levels stands for any other.
    Category {
        levels: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        fill: Option<f64>,
    },
}

impl Names {
    /// These names for the features and for the target.
    pub fn new(features: impl Into<NameList>, target: impl Into<String>) -> Self {
        let (features, target) = (features.into(), target.into());
        Self {
            features,
            auxiliary: 0,
            target,
            classes: Vec::new(),
            weights: None,
            offset: None,
            class_values: Arc::default(),
            encodings: Encodings::default(),
            has_widened_columns: false,
        }
    }

    /// `c1`, `c2`, … for the features, and the next number for the target.
    pub fn numbered(features: usize) -> Self {
        Self::new(NameList::numbered("c", 1, features), Self::of_column(features))
    }

    /// Makes the feature of this name a category. Its values are indices into `levels`, and it
    /// becomes one indicator for each. The number of levels stands for a level that is not listed.
    #[must_use]
    pub fn category(mut self, name: &str, levels: Vec<String>) -> Self {
        let encoding = Encoding::Category { levels, fill: None };
        Arc::make_mut(&mut self.encodings).insert(name.to_owned(), encoding);
        self
    }

    /// Whether any feature is a category.
    pub fn has_categories(&self) -> bool {
        !self.categories().is_empty()
    }

    /// The name of the column at `index` in a table with no header.
    pub(crate) fn of_column(index: usize) -> String {
        format!("c{}", index + 1)
    }

    /// The index and the levels of each category among the features.
    pub(crate) fn categories(&self) -> Vec<(usize, &[String])> {
        if self.encodings.is_empty() {
            return Vec::new();
        }
        let levels = |(index, name): (usize, Cow<'_, str>)| {
            Some((index, self.encodings.get(&*name)?.levels()?))
        };
        self.features.each().enumerate().filter_map(levels).collect()
    }
}

impl Encoding {
    pub fn levels(&self) -> Option<&[String]> {
        if let Self::Category { levels, .. } = self { Some(levels) } else { None }
    }

    pub fn fill(&self) -> Option<f64> {
        let (Self::Number { fill, .. }
        | Self::Boolean { fill }
        | Self::Date { fill, .. }
        | Self::Category { fill, .. }) = self;
        *fill
    }
}

/// A list of names that is cheap to clone. It derefs to `[String]`. Names that only count up take
/// no memory until then, which [`len`](Self::len), [`name`](Self::name) and [`each`](Self::each)
/// avoid.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "SavedList", try_from = "SavedList")]
pub struct NameList {
    /// The prefix and the first number.
    numbering: Option<(&'static str, usize)>,
    count: usize,
    names: Arc<OnceLock<Vec<String>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SavedList {
    Names(Vec<String>),
    Indices { index_base: usize, width: usize },
}

impl NameList {
    fn numbered(prefix: &'static str, first: usize, count: usize) -> Self {
        Self { numbering: Some((prefix, first)), count, names: Arc::default() }
    }

    /// The indices of `count` sparse columns, from `base` on.
    pub(crate) fn indices(base: usize, count: usize) -> Self {
        Self::numbered("", base, count)
    }

    /// The first index, if these are the indices of sparse columns.
    pub fn index_base(&self) -> Option<usize> {
        self.numbering.and_then(|(prefix, first)| prefix.is_empty().then_some(first))
    }

    /// Whether they only count up, as indices or as `c1`, `c2`, …
    pub(crate) fn is_numbered(&self) -> bool {
        self.numbering.is_some() || *self == Self::numbered("c", 1, self.count)
    }

    /// The number of names.
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The name at `index`, which is below [`len`](Self::len).
    pub fn name(&self, index: usize) -> Cow<'_, str> {
        match self.numbering {
            Some((prefix, first)) => format!("{prefix}{}", first + index).into(),
            None => self[index].as_str().into(),
        }
    }

    /// The names in order.
    pub fn each(&self) -> impl ExactSizeIterator<Item = Cow<'_, str>> + Clone {
        (0..self.count).map(|index| self.name(index))
    }
}

impl std::ops::Deref for NameList {
    type Target = [String];

    fn deref(&self) -> &[String] {
        self.names.get_or_init(|| self.each().map(Cow::into_owned).collect())
    }
}

impl<I: IntoIterator<Item: Into<String>>> From<I> for NameList {
    fn from(names: I) -> Self {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        Self { numbering: None, count: names.len(), names: Arc::new(names.into()) }
    }
}

impl PartialEq for NameList {
    fn eq(&self, other: &Self) -> bool {
        let same_numbers = self.numbering.is_some() && self.numbering == other.numbering;
        self.count == other.count && (same_numbers || self.each().eq(other.each()))
    }
}

impl std::fmt::Debug for NameList {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_list().entries(self.each()).finish()
    }
}

impl From<NameList> for SavedList {
    fn from(list: NameList) -> Self {
        match list.index_base() {
            Some(index_base) => Self::Indices { index_base, width: list.count },
            None => Self::Names(list.to_vec()),
        }
    }
}

impl TryFrom<SavedList> for NameList {
    type Error = &'static str;

    fn try_from(saved: SavedList) -> Result<Self, Self::Error> {
        match saved {
            SavedList::Names(names) => Ok(names.into()),
            SavedList::Indices {
                index_base: base @ (0 | 1),
                width: width @ ..=MAX_SPARSE_COLUMNS,
            } => Ok(Self::indices(base, width)),
            SavedList::Indices { .. } => Err("its index base or its width is out of range"),
        }
    }
}

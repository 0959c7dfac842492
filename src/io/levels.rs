//! The levels of a text column.

use std::collections::HashMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use unicode_normalization::UnicodeNormalization;

use super::cell;

/// The most levels of a column, and the most bytes of their names.
pub(super) const MOST_LEVELS: usize = 1_000_000;
pub(super) const MOST_LEVEL_BYTES: usize = 64 << 20;

/// The levels in the order in which they were met, each with its count.
#[derive(Default)]
pub(super) struct Levels {
    pub counts: IndexMap<String, usize, RandomState>,
    bytes: usize,
}

impl Levels {
    /// Counts a level, and returns its index.
    pub fn add(&mut self, level: &str, count: usize) -> usize {
        if let Some((index, _, total)) = self.counts.get_full_mut(level) {
            *total += count;
            return index;
        }
        self.bytes += level.len();
        self.counts.insert_full(level.to_owned(), count).0
    }

    pub fn are_too_many(&self) -> bool {
        self.counts.len() > MOST_LEVELS || self.bytes > MOST_LEVEL_BYTES
    }

    /// Whether they are names or notes, and not groups of rows.
    pub fn are_nearly_all_distinct(&self) -> bool {
        self.counts.len() > 2 && 10 * self.counts.len() > 9 * self.counts.values().sum::<usize>()
    }

    /// The most frequent word, if most cells are numbers, or most levels.
    pub fn word_among_numbers(&self) -> Option<&str> {
        let (numbers, words): (Vec<_>, Vec<_>) =
            self.counts.iter().partition(|(level, _)| cell::is_number(level.as_bytes()));
        let total =
            |levels: &[(&String, &usize)]| levels.iter().map(|(_, count)| **count).sum::<usize>();
        (total(&numbers) > total(&words) || cell::are_most(numbers.len(), self.counts.len()))
            .then(|| words.iter().max_by_key(|(_, count)| **count))
            .flatten()
            .map(|(word, _)| word.as_str())
    }

    /// The levels with a count, sorted, as numbers if all are. Also the place among them of each
    /// level here.
    pub fn sorted(&self) -> (Vec<String>, Vec<f64>) {
        let mut used: Vec<(usize, &String)> = self
            .counts
            .iter()
            .enumerate()
            .filter(|(_, (_, count))| **count > 0)
            .map(|(index, (level, _))| (index, level))
            .collect();
        used.sort_unstable_by_key(|&(_, level)| level);
        let number = |level: &str| cell::number::plain(level.as_bytes());
        if used.iter().all(|(_, level)| number(level).is_some()) {
            used.sort_by(|a, b| {
                number(a.1).partial_cmp(&number(b.1)).unwrap_or(std::cmp::Ordering::Equal)
            });
        }
        let mut places = vec![f64::NAN; self.counts.len()];
        used.iter().enumerate().for_each(|(place, &(index, _))| places[index] = place as f64);
        (used.into_iter().map(|(_, level)| level.clone()).collect(), places)
    }
}

/// Two of `levels` that differ only in case, width or a final stop, as typing leaves them.
pub(super) fn look_alikes(levels: &[String]) -> Option<[&str; 2]> {
    let mut seen = HashMap::new();
    levels.iter().find_map(|level| {
        let key: String =
            level.trim_end_matches(['.', ',']).nfkc().flat_map(char::to_lowercase).collect();
        seen.insert(key, level.as_str()).map(|earlier| [earlier, level])
    })
}

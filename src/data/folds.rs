//! Deals the rows into folds, so that each has its share of every class.

use super::Order;
use crate::error::{Result, require};
use crate::loss::NO_FOLD;

/// The most folds.
pub(crate) const MOST_FOLDS: usize = u8::MAX as usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FoldPlan {
    /// Each row is held out once.
    Count(usize),
    /// One fold, of this share of the rows.
    Fraction(f64),
}

pub(crate) struct Folds {
    pub plan: FoldPlan,
    /// From 1, or [`NO_FOLD`].
    pub of_rows: Vec<u8>,
}

impl FoldPlan {
    pub fn count(self) -> usize {
        if let Self::Count(count) = self { count } else { 1 }
    }
}

impl Folds {
    /// The stratum of a row that takes no part.
    pub const NO_STRATUM: u16 = u16::MAX;

    /// The rows are lined up stratum by stratum, each in a random order, and dealt out in turn. No fold
    /// takes all of a stratum, since a model cannot learn a class that it never sees.
    pub fn new(strata: &[u16], plan: FoldPlan, seed: u64) -> Result<Self> {
        let rows = strata.len();
        require(u32::try_from(rows).is_ok(), "the number of rows", rows, "below 2³² for folds")?;
        let mut lines = vec![0..0usize; crate::MAX_CLASSES];
        strata
            .iter()
            .filter(|&&stratum| stratum != Self::NO_STRATUM)
            .for_each(|&stratum| lines[stratum as usize].end += 1);
        lines.iter_mut().fold(0, |start, line| {
            *line = start..start + line.end;
            line.end
        });
        let (mut dealt, mut order, mut of_rows) =
            (vec![0; lines.len()], (0..rows as u32).collect::<Vec<_>>(), vec![NO_FOLD; rows]);
        Order::new(rows, Some(!seed), 0).permute(&mut order);
        for row in
            order.into_iter().map(|row| row as usize).filter(|&row| strata[row] != Self::NO_STRATUM)
        {
            let (line, dealt) = (&lines[strata[row] as usize], &mut dealt[strata[row] as usize]);
            let place = line.start + *dealt;
            of_rows[row] = match plan {
                FoldPlan::Count(count) if line.len() > 1 => (place % count + 1) as u8,
                FoldPlan::Fraction(share) if *dealt > 0 => {
                    u8::from(((place + 1) as f64 * share).round() > (place as f64 * share).round())
                }
                _ => NO_FOLD,
            };
            *dealt += 1;
        }
        Ok(Self { plan, of_rows })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fold_has_its_share_of_every_class() {
        let strata: Vec<u16> = [(0, 1000), (1, 13), (2, 1), (Folds::NO_STRATUM, 5)]
            .into_iter()
            .flat_map(|(class, rows)| vec![class; rows])
            .collect();
        let count = |folds: &Folds, class: u16, fold: u8| {
            strata
                .iter()
                .zip(&folds.of_rows)
                .filter(|&(&own, &its)| (own, its) == (class, fold))
                .count()
        };
        let [folds, other] =
            [0, 1].map(|seed| Folds::new(&strata, FoldPlan::Count(4), seed).unwrap());
        assert!(
            (1..=4)
                .all(|fold| count(&folds, 0, fold) == 250
                    && (3..=4).contains(&count(&folds, 1, fold)))
        );
        assert_eq!((count(&folds, 2, NO_FOLD), count(&folds, Folds::NO_STRATUM, NO_FOLD)), (1, 5));
        assert_ne!(folds.of_rows, other.of_rows);
        let one = Folds::new(&strata, FoldPlan::Fraction(0.25), 0).unwrap();
        assert_eq!([0, 1, 2].map(|class| count(&one, class, 1)), [250, 3, 0]);
    }
}

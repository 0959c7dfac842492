//! The area under the ROC curve, in bounded memory.

/// Up to this many distinct scores the area is exact. Beyond, neighbours are pooled into a sixteenth
/// as many groups.
const MOST_SCORES: usize = 1 << 18;

/// Scores, each with the weight of its negative and of its positive rows.
#[derive(Clone, Default)]
pub(super) struct Ranking(Vec<(f64, [f64; 2])>);

impl Ranking {
    pub fn add(&mut self, score: f64, class: usize, weight: f64) {
        // Adding 0 turns −0 into 0.
        self.0.push((score + 0.0, if class == 0 { [weight, 0.0] } else { [0.0, weight] }));
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        if self.0.len() > MOST_SCORES {
            self.pool(16.0 * self.total().iter().sum::<f64>() / MOST_SCORES as f64);
        }
        self
    }

    fn total(&self) -> [f64; 2] {
        self.0.iter().fold([0.0; 2], |total, (_, own)| [total[0] + own[0], total[1] + own[1]])
    }

    /// Sorts the scores, and joins equal ones, and neighbours for as long as they weigh under `most`.
    fn pool(&mut self, most: f64) {
        self.0.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for limit in [0.0, most] {
            self.0.dedup_by(|(score, more), (pooled, weights)| {
                let (added, total) =
                    (more[0] + more[1], more[0] + more[1] + weights[0] + weights[1]);
                let joins = score == pooled || total < limit;
                if joins {
                    (*pooled, *weights) = (
                        *pooled + (*score - *pooled) * added / total,
                        [weights[0] + more[0], weights[1] + more[1]],
                    );
                }
                joins
            });
        }
    }

    /// The chance that a positive row scores above a negative one, with ties counted as half. `None`
    /// unless there are both.
    pub fn area(mut self) -> Option<f64> {
        self.pool(0.0);
        let (mut below, mut area, [negative, positive]) = (0.0, 0.0, self.total());
        for (_, own) in self.0 {
            area += own[1] / positive * (below + 0.5 * own[0]) / negative;
            below += own[0];
        }
        (negative > 0.0 && positive > 0.0).then_some(area)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pooling_hardly_moves_the_area() {
        let (mut whole, mut pooled) = (Ranking::default(), Ranking::default());
        for piece in 0..100u32 {
            let mut own = Ranking::default();
            for row in 0..10_000 {
                let [score, chance] = crate::rng::threefry([3, 0], [piece, row])
                    .map(|bits| f64::from(crate::rng::uniform(bits)));
                [&mut own, &mut whole]
                    .into_iter()
                    .for_each(|ranking| ranking.add(score - 7.0, usize::from(chance < score), 1.0));
            }
            pooled = pooled.merge(own);
        }
        assert!(pooled.0.len() <= MOST_SCORES);
        let [exact, near] = [whole, pooled].map(|ranking| ranking.area().unwrap());
        assert!((exact - 5.0 / 6.0).abs() < 2e-3 && (near - exact).abs() < 1e-6, "{exact} {near}");
    }
}

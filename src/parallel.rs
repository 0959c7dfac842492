//! Parallel sums whose result does not depend on the number of threads.

use std::ops::Range;

/// Maps blocks of `range`, each at most `block` long, and merges the results in a tree. The tree's
/// shape follows from the arguments alone, so rounding is the same however the work is shared out.
/// A single block runs on the calling thread.
pub(crate) fn fold_blocks<T: Send>(
    range: Range<usize>,
    block: usize,
    map: &(impl Fn(Range<usize>) -> T + Sync),
    merge: &(impl Fn(T, T) -> T + Sync),
) -> T {
    let blocks = range.len().div_ceil(block);
    if blocks <= 1 {
        return map(range);
    }
    let middle = range.start + blocks / 2 * block;
    let (left, right) = rayon::join(
        || fold_blocks(range.start..middle, block, map, merge),
        || fold_blocks(middle..range.end, block, map, merge),
    );
    merge(left, right)
}

/// Cuts `range` into pieces whose `cost` is at most `most`, unless a single item's is more.
pub(crate) fn cut(
    range: Range<usize>,
    most: usize,
    cost: impl Fn(Range<usize>) -> usize,
) -> Vec<Range<usize>> {
    let (mut all, mut start) = (Vec::new(), range.start);
    while start < range.end {
        let (mut fits, mut too_far) = (start + 1, range.end + 1);
        while too_far - fits > 1 {
            let middle = fits.midpoint(too_far);
            *(if cost(start..middle) <= most { &mut fits } else { &mut too_far }) = middle;
        }
        all.push(start..fits);
        start = fits;
    }
    all
}

/// Consecutive pieces of `range`, each at most `size` long.
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start.saturating_add(size)))
}

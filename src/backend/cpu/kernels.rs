//! The two SIMD loops that a pass is made of.
//!
//! Both work on *lines*: equally long contiguous runs of X, which are rows or columns as the
//! layout has it. For rows, Xw is [`dots`] and Xᵀr is [`combine`]; for columns, the other way
//! round. Values of type `E` are centred as they are loaded, and computed with in `T`.
//!
//! A line is at least one vector long. Its last vector overlaps the one before it, with the lanes
//! that were already seen masked out, so there is no scalar tail.

use fearless_simd::SimdFloatElement;
use fearless_simd::prelude::*;
use ndarray::{ArrayView2, Axis};

use crate::aligned::CACHE_LINE;
use crate::float::Float;

/// The widest vector of `T` on instruction set `S`.
pub(super) type Lanes<T, S> = <T as SimdFloatElement>::Native<S>;

/// Lines handled together, so that each load of the other operand serves several.
pub(super) const GROUP: usize = 4;

/// Models handled together, so that each load of X serves several.
pub(super) const TEAM: usize = 4;

/// Asks for the cache line `bytes` after `place`.
#[inline(always)]
pub(super) fn prefetch<E>(place: *const E, bytes: isize) {
    let address = place.cast::<i8>().wrapping_offset(bytes);
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code, unused_unsafe)]
    // SAFETY: a prefetch reads nothing and cannot fault, whatever the address, and SSE is part of
    // every x86-64 CPU.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address);
    }
    let _ = address;
}

/// Asks for the start of `values`. The hardware follows on from there.
#[inline(always)]
pub(super) fn prefetch_slice<E>(values: &[E]) {
    for bytes in (0..size_of_val(values).min(1024) + CACHE_LINE).step_by(CACHE_LINE) {
        prefetch(values.as_ptr(), bytes as isize);
    }
}

#[inline(always)]
pub(super) fn load<S: Simd, E: Float, T: Float>(simd: S, values: &[E], at: usize) -> Lanes<T, S> {
    let values = &values[at..at + Lanes::<T, S>::LEN];
    Lanes::<T, S>::from_fn(
        simd,
        #[inline(always)]
        |lane| T::of(values[lane].wide()),
    )
}

/// 1 in the lanes of a line's last vector that the vectors before it do not cover, else 0.
#[inline(always)]
pub(super) fn tail_mask<S: Simd, T: Float>(simd: S, length: usize) -> Lanes<T, S> {
    const STEP: [[f32; 16]; 2] = [[0.0; 16], [1.0; 16]];
    let seen = length.next_multiple_of(Lanes::<T, S>::LEN) - length;
    load::<S, f32, T>(simd, STEP.as_flattened(), 16 - seen)
}

/// Contiguous runs of X, as the rows of a view whose last stride is 1.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a, E> {
    pub view: ArrayView2<'a, E>,
    /// The bytes from a value to the one to fetch while it is worked on.
    pub ahead: isize,
}

impl<'a, E: Float> Lines<'a, E> {
    #[inline(always)]
    pub fn line(&self, index: usize) -> &'a [E] {
        self.view.index_axis_move(Axis(0), index).to_slice().expect("its stride is 1")
    }

    #[inline(always)]
    fn group<const N: usize>(&self, first: usize) -> [&'a [E]; N] {
        let mut group = [&[][..]; N];
        for (k, line) in group.iter_mut().enumerate() {
            *line = self.line(first + k);
        }
        group
    }

    /// A kernel prefetches for the first half of each group. With these lines, it does for the
    /// second half, so that two kernels in turn keep memory evenly busy.
    pub fn fetching_other_half(self) -> Self {
        let half_group = self.view.strides()[0] * (GROUP / 2 * size_of::<E>()) as isize;
        Self { ahead: self.ahead + half_group, ..self }
    }
}

/// One vector of each line of a group, centred. The centres run along the lines if those are
/// `ROWS`, and otherwise there is one for each line.
#[inline(always)]
fn centred<S: Simd, E: Float, T: Float, const N: usize, const ROWS: bool>(
    simd: S,
    (group, ahead): (&[&[E]; N], isize),
    centres: &[T],
    at: usize,
) -> [Lanes<T, S>; N] {
    let splat = Lanes::<T, S>::splat;
    let mut values =
        [if ROWS { load::<S, T, T>(simd, centres, at) } else { splat(simd, centres[0]) }; N];
    for (k, value) in values.iter_mut().enumerate() {
        let centre = if ROWS { *value } else { splat(simd, centres[k]) };
        *value = load::<S, E, T>(simd, group[k], at) - centre;
    }
    for line in &group[..N.div_ceil(2)] {
        prefetch(line.as_ptr().wrapping_add(at), ahead);
    }
    values
}

/// Adds (lineₖ − centre)·`vectors[m]` to `outs[m][k]`, for every line and each of `M` models.
#[inline(always)]
pub(super) fn dots<S: Simd, E: Float, T: Float, const ROWS: bool, const M: usize>(
    simd: S,
    lines: Lines<'_, E>,
    centres: &[T],
    vectors: [&[T]; M],
    mut outs: [&mut [T]; M],
) {
    let (count, length) = lines.view.dim();
    let mut tails = [tail_mask::<S, T>(simd, length); M];
    for (tail, vector) in tails.iter_mut().zip(vectors) {
        *tail *= load::<S, T, T>(simd, vector, length - Lanes::<T, S>::LEN);
    }
    for first in (0..count / GROUP).map(|group| group * GROUP) {
        let sums = products::<S, E, T, GROUP, ROWS, M>(lines, first, centres, vectors, tails);
        for m in 0..M {
            for (out, sum) in
                outs[m][first..first + GROUP].iter_mut().zip(sum_each::<S, T>(sums[m]))
            {
                *out += sum;
            }
        }
    }
    for index in count / GROUP * GROUP..count {
        let sums = products::<S, E, T, 1, ROWS, M>(lines, index, centres, vectors, tails);
        for (out, [sum]) in outs.iter_mut().zip(sums) {
            out[index] += sum.reduce_sum();
        }
    }
}

/// The products of `N` lines with each of `vectors`, summed lane by lane. `tails` holds the last
/// lanes of each, masked.
#[inline(always)]
fn products<S: Simd, E: Float, T: Float, const N: usize, const ROWS: bool, const M: usize>(
    lines: Lines<'_, E>,
    first: usize,
    centres: &[T],
    mut vectors: [&[T]; M],
    tails: [Lanes<T, S>; M],
) -> [[Lanes<T, S>; N]; M] {
    let (simd, lanes, length) = (tails[0].token(), Lanes::<T, S>::LEN, lines.view.ncols());
    let group = (&lines.group::<N>(first), lines.ahead);
    let centres = if ROWS { &centres[..length] } else { &centres[first..first + N] };
    let mut sums = [centred::<S, E, T, N, ROWS>(simd, group, centres, length - lanes); M];
    for m in 0..M {
        vectors[m] = &vectors[m][..length];
        for sum in &mut sums[m] {
            *sum *= tails[m];
        }
    }
    let mut at = 0;
    while at + lanes < length {
        let values = centred::<S, E, T, N, ROWS>(simd, group, centres, at);
        for m in 0..M {
            let factor = load::<S, T, T>(simd, vectors[m], at);
            for k in 0..N {
                sums[m][k] = values[k].mul_add(factor, sums[m][k]);
            }
        }
        at += lanes;
    }
    sums
}

/// The sum of the lanes of each vector. Adding adjacent lanes of two vectors at once halves the
/// shuffles.
#[inline(always)]
fn sum_each<S: Simd, T: Float>([a, b, c, d]: [Lanes<T, S>; GROUP]) -> [T; GROUP] {
    #[inline(always)]
    fn pairs<S: Simd, V: SimdFloat<S>>(left: V, right: V) -> V {
        left.unzip_low(right) + left.unzip_high(right)
    }
    let (left, right) = (pairs(a, b), pairs(c, d));
    if Lanes::<T, S>::LEN == 2 {
        return [left[0], left[1], right[0], right[1]];
    }
    let mut all = pairs(left, right);
    for _ in 0..(Lanes::<T, S>::LEN / GROUP).ilog2() {
        all = pairs(all, all);
    }
    [all[0], all[1], all[2], all[3]]
}

/// Adds Σₖ `factors[m][k]`·(lineₖ − centre) to `outs[m]`, for each of `M` models.
#[inline(always)]
pub(super) fn combine<S: Simd, E: Float, T: Float, const ROWS: bool, const M: usize>(
    simd: S,
    lines: Lines<'_, E>,
    centres: &[T],
    factors: [&[T]; M],
    mut outs: [&mut [T]; M],
) {
    let (count, length) = lines.view.dim();
    let last = length - Lanes::<T, S>::LEN;
    let mut tails = [Lanes::<T, S>::splat(simd, T::of(0.0)); M];
    for first in (0..count / GROUP).map(|group| group * GROUP) {
        add_group::<S, E, T, GROUP, ROWS, M>(lines, first, centres, factors, &mut outs, &mut tails);
    }
    for index in count / GROUP * GROUP..count {
        add_group::<S, E, T, 1, ROWS, M>(lines, index, centres, factors, &mut outs, &mut tails);
    }
    for (out, tail) in outs.into_iter().zip(tails) {
        let sum = tail.mul_add(tail_mask::<S, T>(simd, length), load::<S, T, T>(simd, out, last));
        sum.store_slice(&mut out[last..length]);
    }
}

/// [`combine`] for `N` lines. The last vector is added to `tails`, not to `outs`: a load that
/// overlaps a recent store stalls.
#[inline(always)]
fn add_group<S: Simd, E: Float, T: Float, const N: usize, const ROWS: bool, const M: usize>(
    lines: Lines<'_, E>,
    first: usize,
    centres: &[T],
    factors: [&[T]; M],
    outs: &mut [&mut [T]; M],
    tails: &mut [Lanes<T, S>; M],
) {
    #[inline(always)]
    fn mix<S: Simd, V: SimdFloat<S>, const N: usize>(
        values: [V; N],
        factors: [V::Element; N],
    ) -> V {
        let mut sum = values[0] * factors[0];
        for k in 1..N {
            sum = values[k].mul_add(factors[k], sum);
        }
        sum
    }
    let (simd, lanes, length) = (tails[0].token(), Lanes::<T, S>::LEN, lines.view.ncols());
    let group = (&lines.group::<N>(first), lines.ahead);
    let centres = if ROWS { &centres[..length] } else { &centres[first..first + N] };
    let mut own = [[T::of(0.0); N]; M];
    for m in 0..M {
        own[m].copy_from_slice(&factors[m][first..first + N]);
        // Checked here, the bounds need no checks in the loop.
        assert!(outs[m].len() >= length);
    }
    let mut at = 0;
    while at + lanes < length {
        let values = centred::<S, E, T, N, ROWS>(simd, group, centres, at);
        for m in 0..M {
            let out = &mut outs[m][..length][at..at + lanes];
            (mix(values, own[m]) + load::<S, T, T>(simd, out, 0)).store_slice(out);
        }
        at += lanes;
    }
    let values = centred::<S, E, T, N, ROWS>(simd, group, centres, length - lanes);
    for m in 0..M {
        tails[m] += mix(values, own[m]);
    }
}

/// Writes the columns of `x` to `out`, `stride` apart. Contiguous rows go through registers, in
/// squares of 128 bits a side.
#[inline(always)]
pub(super) fn transpose<S: Simd, E: Float>(
    simd: S,
    x: ArrayView2<'_, E>,
    out: &mut [E],
    stride: usize,
) {
    type Side<E, S> = <Lanes<E, S> as SimdBase<S>>::Block;
    let ((rows, width), side) = (x.dim(), Side::<E, S>::LEN);
    let squared = if x.strides()[1] == 1 && width >= side { rows / GROUP * GROUP } else { 0 };
    let lines = Lines { view: x, ahead: 0 };
    for square in 0..if squared > 0 { width.div_ceil(side) } else { 0 } {
        let j = (square * side).min(width - side);
        let mut columns: [&mut [[E; GROUP]]; GROUP] = Default::default();
        for (slot, column) in
            columns.iter_mut().zip(out[j * stride..].chunks_mut(stride)).take(side)
        {
            *slot = &mut column.as_chunks_mut().0[..squared / GROUP];
        }
        #[allow(clippy::needless_range_loop)] // It indexes each of the columns.
        for group in 0..squared / GROUP {
            let mut values = [Side::<E, S>::splat(simd, E::of(0.0)); GROUP];
            for (value, line) in values.iter_mut().zip(lines.group::<GROUP>(group * GROUP)) {
                *value = Side::<E, S>::from_slice(simd, &line[j..j + side]);
            }
            // Two rounds of interleaving put the four rows' values in column order.
            let [a, b, c, d] = values;
            let ((ac_low, ac_high), (bd_low, bd_high)) = (a.interleave(c), b.interleave(d));
            let ((p, q), (r, s)) = (ac_low.interleave(bd_low), ac_high.interleave(bd_high));
            for (k, value) in [p, q, r, s].into_iter().enumerate() {
                value
                    .store_slice(&mut columns[k * side / GROUP][group][k * side % GROUP..][..side]);
            }
        }
    }
    for (j, column) in out.chunks_mut(stride).enumerate() {
        let source = x.column(j);
        for (i, out) in (squared..rows).zip(&mut column[squared..]) {
            *out = source[i];
        }
    }
}

/// The sum of `values`, in `T`.
#[inline(always)]
pub(super) fn sum<S: Simd, T: Float>(simd: S, values: &[T]) -> f64 {
    let vectors = values.chunks_exact(Lanes::<T, S>::LEN);
    let rest: T = vectors.remainder().iter().sum();
    let mut sum = Lanes::<T, S>::splat(simd, T::of(0.0));
    for vector in vectors {
        sum += Lanes::<T, S>::from_slice(simd, vector);
    }
    (sum.reduce_sum() + rest).wide()
}

//! Storage for SIMD loops.

use ndarray::ArrayRef1;

use crate::float::Float;

pub(crate) const CACHE_LINE: usize = 64;

/// Values that start on a cache line, so that no vector of them spans two.
pub(crate) struct Aligned<T> {
    storage: Vec<T>,
    range: std::ops::Range<usize>,
}

impl<T: Float> Aligned<T> {
    pub fn zeros(length: usize) -> Self {
        let storage = vec![T::of(0.0); length + CACHE_LINE];
        let start = storage.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
        Self { storage, range: start..start + length }
    }

    pub fn of(values: impl ExactSizeIterator<Item = f64>) -> Self {
        let mut aligned = Self::zeros(values.len());
        aligned.iter_mut().zip(values).for_each(|(out, value)| *out = T::of(value));
        aligned
    }

    /// `values`, followed by zeros up to `length`.
    pub fn padded(values: &ArrayRef1<f64>, length: usize) -> Self {
        Self::of((0..length).map(|j| values.get(j).copied().unwrap_or(0.0)))
    }
}

impl<T> std::ops::Deref for Aligned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.storage[self.range.clone()]
    }
}

impl<T> std::ops::DerefMut for Aligned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.storage[self.range.clone()]
    }
}

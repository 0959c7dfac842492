//! A GPU with the CPU behind it. A call that fails on the GPU has changed nothing, so the CPU takes that
//! call and all later ones, and the fit goes on from where it was.

use std::sync::{Arc, OnceLock};

use ndarray::{Array1, Array2, ArrayRef1};

use super::{Backend, Batches, Block, Descent, Precision, Runner};
use crate::coordinates::Sums;
use crate::data::{Frame, Rows};
use crate::error::{Error, Result};
use crate::loss::{Criterion, Weighting};

/// Why the GPU was given up, once it has been.
pub(crate) type Failure = Arc<OnceLock<String>>;

pub(crate) struct Fallback<'a> {
    pub gpu: Arc<dyn Backend + 'a>,
    /// The same rows, in the same frame.
    pub cpu: Arc<dyn Backend + 'a>,
    pub failure: Failure,
}

impl Fallback<'_> {
    fn current(&self) -> &dyn Backend {
        if self.failure.get().is_some() { &*self.cpu } else { &*self.gpu }
    }

    fn call<T>(&self, mut work: impl FnMut(&dyn Backend) -> Result<T>) -> Result<T> {
        match work(self.current()) {
            Err(Error::Device(cause)) => {
                self.failure.get_or_init(|| cause);
                work(&*self.cpu)
            }
            result => result,
        }
    }
}

impl Backend for Fallback<'_> {
    fn frame(&self) -> &Frame {
        self.gpu.frame()
    }

    /// The GPU's, which is never the higher, so that a solver sees no change.
    fn precision(&self) -> Precision {
        self.gpu.precision()
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        self.call(|backend| backend.sums_apart(loss, models, folds))
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        self.call(|backend| backend.curvature(loss, model, rows, weighting))
    }

    fn moments(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        self.call(|backend| backend.moments(loss, model, weighting))
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        self.call(|backend| backend.gather(rows))
    }

    fn descend(&self, descent: &Descent<'_>, runners: &mut [Runner]) -> Result<Vec<Vec<f64>>> {
        self.call(|backend| backend.descend(descent, runners))
    }

    fn descend_in_batches(
        &self,
        descent: &Descent<'_>,
        batches: &Batches,
        runners: &mut [Runner],
    ) -> Result<()> {
        self.call(|backend| backend.descend_in_batches(descent, batches, runners))
    }

    fn steps_a_call(&self, rows: usize) -> usize {
        self.current().steps_a_call(rows)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::{Dataset, Device, DeviceKind, Loss, Synthetic, Trainer};

    /// Fails as a GPU does, after this many passes.
    struct Failing<'a>(Arc<dyn Backend + 'a>, AtomicUsize, &'static str);

    impl Backend for Failing<'_> {
        fn frame(&self) -> &Frame {
            self.0.frame()
        }

        fn precision(&self) -> Precision {
            Precision::Single
        }

        fn sums_apart(
            &self,
            loss: Criterion,
            models: &[Array1<f64>],
            folds: &[u8],
        ) -> Result<Vec<Sums>> {
            let left =
                self.1.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
            left.map_err(|_| Error::Device(self.2.into()))
                .and_then(|_| self.0.sums_apart(loss, models, folds))
        }

        fn curvature(
            &self,
            loss: Criterion,
            model: &ArrayRef1<f64>,
            rows: &Rows,
            weighting: Weighting,
        ) -> Result<Array2<f64>> {
            self.0.curvature(loss, model, rows, weighting)
        }

        fn gather(&self, rows: &Rows) -> Result<Block> {
            self.0.gather(rows)
        }
    }

    #[test]
    fn a_fit_goes_on_after_a_failure_at_any_pass() {
        let data = Synthetic::new(20_000, 8).loss(Loss::Logistic).generate().unwrap();
        let load = || Dataset::load(data.view(), &Device::Cpu).unwrap();
        let least = Trainer::new().fit_on(&load()).unwrap().cost;
        for (passes, cause) in
            [(0, "it ran out of memory"), (2, "a kernel did not get through all of its rows")]
        {
            let mut data = load();
            let (gpu, cpu) =
                (Arc::new(Failing(data.fast.clone(), passes.into(), cause)), data.fast.clone());
            (data.fast, data.kind) = (
                Arc::new(Fallback { gpu, cpu, failure: data.gpu_failure.clone() }),
                DeviceKind::Gpu,
            );
            let fit = Trainer::new().fit_on(&data).unwrap();
            assert!((fit.cost / least - 1.0).abs() < 1e-8 && fit.device.kind == DeviceKind::Cpu);
            assert_eq!(fit.warnings, [format!("the fit ran on the CPU, because {cause}")]);
        }
    }
}

//! f64 passes over data that exists only on a GPU: rows come back a piece at a time and the CPU
//! back end sums them. Slow, and used only where f32 cannot resolve a problem.

use std::sync::Arc;

use ndarray::{Array1, Array2, ArrayRef1};

use super::cpu::Cpu;
use super::{Backend, Block, Precision};
use crate::coordinates::Sums;
use crate::data::{Frame, Rows};
use crate::error::Result;
use crate::loss::{Criterion, Weighting};
use crate::parallel::pieces;

pub(crate) struct Readback(pub Arc<dyn Backend>);

impl Readback {
    const PIECE_VALUES: usize = 1 << 22;

    fn fold<T>(
        &self,
        rows: &Rows,
        map: impl Fn(&Cpu<'_>) -> Result<T>,
        merge: impl Fn(T, T) -> T,
    ) -> Result<T> {
        let piece_rows = Self::PIECE_VALUES / self.frame().width();
        let results = pieces(0..rows.len(), piece_rows).map(|positions| {
            map(&Cpu::on_block(
                self.gather(&rows.part(positions))?,
                self.frame(),
                Precision::Double,
            ))
        });
        results.reduce(|total, more| Ok(merge(total?, more?))).expect("data has rows")
    }
}

impl Backend for Readback {
    fn frame(&self) -> &Frame {
        self.0.frame()
    }

    fn precision(&self) -> Precision {
        Precision::Double
    }

    fn sums_apart(
        &self,
        loss: Criterion,
        models: &[Array1<f64>],
        folds: &[u8],
    ) -> Result<Vec<Sums>> {
        self.fold(
            &Rows::all(self.frame().rows()),
            |cpu| cpu.sums_apart(loss, models, folds),
            Sums::add_all,
        )
    }

    fn curvature(
        &self,
        loss: Criterion,
        model: &ArrayRef1<f64>,
        rows: &Rows,
        weighting: Weighting,
    ) -> Result<Array2<f64>> {
        let of_piece =
            |cpu: &Cpu<'_>| cpu.curvature(loss, model, &Rows::all(cpu.frame().rows()), weighting);
        self.fold(rows, of_piece, |total, more| total + more)
    }

    fn gather(&self, rows: &Rows) -> Result<Block> {
        self.0.gather(rows)
    }
}

//! The worker's side.

use std::sync::{Arc, Mutex, PoisonError};

use super::message::{Answer, Call, Request, decode, encode};
use crate::backend::Precision;
use crate::backend::cpu::summarise;
use crate::data::{Data, Frame};
use crate::dataset::{Dataset, Placement};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::train::Labelling;

/// Some of the rows. They are put on their device at the first pass, and stay there.
pub struct Part<'a> {
    data: Data<'a>,
    device: Device,
    /// The rows in the frame that was last asked for.
    placed: Mutex<Option<(u64, Arc<Dataset<'a>>)>>,
}

impl<'a> Part<'a> {
    /// For softmax, `classes` are the target's values in all parts, in ascending order. For any other
    /// loss there are none.
    ///
    /// # Errors
    /// If there are classes, and a target is none of them.
    pub fn new(data: Data<'a>, classes: &[f64], device: Device) -> Result<Self> {
        let mut data = data.with_compact_targets();
        if !classes.is_empty() {
            let is_unknown = |&row: &usize| {
                classes
                    .binary_search_by(|class| class.total_cmp(&(data.y.get(row, 0) + 0.0)))
                    .is_err()
            };
            if let Some(row) = (0..data.x.rows()).find(is_unknown) {
                return Err(Error::Row {
                    row,
                    problem: format!(
                        "has the target {}, which is not among the classes; correct it or remove the row",
                        data.y.get(row, 0)
                    ),
                });
            }
            data = Labelling::for_classes(data.names.clone(), classes).apply(data, 0);
        }
        Ok(Self { data, device, placed: Mutex::default() })
    }

    /// The answer to a request that [`Workers::ask`](super::Workers::ask) has carried here.
    ///
    /// # Errors
    /// If the request cannot be read, a value is not finite, or the device fails.
    pub fn answer(&self, request: &[u8]) -> Result<Vec<u8>> {
        let Request::Work { frame, survey, exact, call } = decode(request)? else {
            return Ok(encode(&Answer::Survey(summarise(&self.data)?)));
        };
        let mut placed = self.placed.lock().unwrap_or_else(PoisonError::into_inner);
        placed.take_if(|(own, _)| *own != frame);
        if let (None, Some(survey)) = (&*placed, survey) {
            let whole = Frame::new(&survey, survey.classes()).for_rows(self.data.x.rows());
            let placement = Placement { passes: 10, ..Placement::for_many_fits(&self.device) };
            *placed = Some((frame, Dataset::in_frame(self.data.clone(), whole, placement)?.into()));
        }
        let Some((_, dataset)) = placed.clone() else { return Ok(encode(&Answer::LacksFrame)) };
        drop(placed);
        let backend = if exact { &dataset.exact } else { &dataset.fast };
        Ok(encode(&match call {
            Call::Describe => Answer::Device {
                kind: dataset.device(),
                name: dataset.device_name(),
                single: backend.precision() == Precision::Single,
                warnings: dataset.warnings(),
            },
            Call::Sums(loss, models, folds) => {
                Answer::Sums(backend.sums_apart(loss, &models, &folds)?)
            }
            Call::ConstantSums(loss, z) => Answer::Sums(backend.constant_sums(loss, &z)?),
            Call::Curvature(loss, model, rows, weighting) => {
                Answer::Matrix(backend.curvature(loss, &model, &rows, weighting)?)
            }
            Call::Moments(loss, model, weighting) => {
                Answer::Matrix(backend.moments(loss, &model, weighting)?)
            }
            Call::Gather(rows) => Answer::Rows(backend.gather(&rows)?.into()),
        }))
    }
}

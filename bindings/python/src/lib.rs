//! `schuss._native`: arrays and settings in, models out. The estimators on top of it are in
//! `python/schuss`, whose `_native.pyi` describes these calls.

mod arrays;
mod fit;
mod model;
mod remote;
mod run;
mod settings;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::arrays::distinct;
    #[pymodule_export]
    use crate::fit::{Outcome, fit, fit_many, leave_one_out, partial_fit, steepest_slope};
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::remote::{Part, fit_on_workers};
}

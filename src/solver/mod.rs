//! Solvers propose points and are told the results. They never see a back end.

mod lasso;
mod lbfgs;
mod line_search;
mod orthant;

pub(crate) use lasso::Lasso;
pub(crate) use lbfgs::Lbfgs;
pub(crate) use line_search::{LineSearch, Verdict};
pub(crate) use orthant::{growth, least_slope, orthant_step};

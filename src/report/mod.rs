//! Self-contained HTML pages with SVG plots. A page has no scripts, loads nothing, and stays under
//! 1 MB for data of any size.

mod bench;
mod contours;
mod fit;
mod page;
mod plot;
mod predictions;
mod rows;
mod rules;
mod tuning;

pub use crate::float::rounded;
pub use bench::bench_page;
pub use fit::fit_page;

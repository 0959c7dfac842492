//! The report on a benchmark.

use super::page::Page;
use super::plot::{COLOURS, Mark, Plot};
use crate::diagnostics::Timing;
use crate::float::rounded;

/// A page that plots the CPU against the GPU by size.
pub fn bench_page(timings: &[Timing]) -> String {
    let mut page = Page::new("CPU against GPU");
    let device = |timing: &Timing| {
        format!("{}{}", timing.device.name(), if timing.software { " (software)" } else { "" })
    };
    let mut sorted: Vec<&Timing> = timings.iter().collect();
    sorted.sort_by_key(|timing| (timing.device.name(), timing.columns, timing.rows));
    for same in sorted.chunk_by(|a, b| a.device == b.device) {
        page.say(&format!("{}: {}.", same[0].device.name(), same[0].name));
        if same[0].software {
            page.warn("a software adapter runs on the CPU, and its times say nothing of a GPU's");
        }
    }

    type Measure = fn(&Timing) -> f64;
    let plots: [(_, _, _, Measure); 3] = [
        (
            "A step",
            "seconds",
            "One step of batch descent, with the data on the device.",
            |timing| timing.step_seconds,
        ),
        ("Speed", "GB/s", "The bytes of X over the time of a step.", |timing| timing.gb_per_second),
        ("A whole fit", "seconds", "The default solver, with the upload.", |timing| {
            timing.fit_seconds + timing.upload_seconds
        }),
    ];
    for (title, unit, caption, measure) in plots {
        let mut plot = Plot::new("rows × columns", unit);
        plot.logarithmic = [true; 2];
        let lines = sorted.chunk_by(|a, b| (a.device, a.columns) == (b.device, b.columns));
        for (line, colour) in lines.zip(COLOURS.into_iter().cycle()) {
            let points = line
                .iter()
                .map(|timing| [timing.rows as f64 * timing.columns as f64, measure(timing)])
                .collect();
            plot.add(
                Mark::Trail,
                colour,
                &format!("{}, {} columns", device(line[0]), line[0].columns),
                points,
            );
        }
        page.show(title, &plot, caption);
    }

    let row = |timing: &Timing| {
        let [step, upload, fit] = [timing.step_seconds, timing.upload_seconds, timing.fit_seconds]
            .map(|seconds| rounded(1e3 * seconds, 3));
        let share = format!("{:.0}%", 100.0 * timing.share_of_read);
        [
            format!("{} × {}", timing.rows, timing.columns),
            device(timing),
            step,
            rounded(timing.gb_per_second, 3),
            share,
            upload,
            fit,
        ]
    };
    page.tabulate(
        &["Size", "Device", "Step, ms", "GB/s", "Of a read", "Upload, ms", "Fit, ms"],
        timings.iter().map(row).map(Vec::from),
    );
    page.finish()
}

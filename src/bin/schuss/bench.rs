//! `schuss bench`.

use std::path::PathBuf;

use clap::Args;
use schuss::diagnostics::{BatchTiming, Bench, Form, SweepTiming, Timing, time_rules};
use schuss::fuzzy::System;
use schuss::{DeviceKind, Gpu, Loss, Result, Storage, cpu_name};
use serde_json::json;

use crate::options::{Devices, Size, check_output};
use crate::output::{self, duration, rounded, table};

#[derive(Args)]
pub struct Arguments {
    /// Sizes to time, separated by commas [default: three sizes at each of four widths]
    #[arg(long, value_delimiter = ',', value_name = "ROWSxCOLS")]
    size: Vec<Size>,
    #[arg(long, value_enum, default_value_t = Loss::Logistic)]
    loss: Loss,
    /// The models that share each step, or the classes of softmax [default: 1, or 10 classes]
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u16).range(1..=1000))]
    models: Option<u16>,
    /// How dense features are stored
    #[arg(long, value_enum, default_value_t = Storage::F32, conflicts_with = "sweep")]
    storage: Storage,
    /// Time sparse data like word counts, with about this many entries a row [default size: 200000x100000]
    #[arg(long, value_name = "ENTRIES", conflicts_with_all = ["sweep", "storage"])]
    sparse: Option<usize>,
    /// What to time
    #[arg(long, value_enum, default_value_t = Devices::All)]
    device: Devices,
    /// Time a GPU step with each kernel geometry
    #[arg(long, conflicts_with = "device")]
    sweep: bool,
    /// Time shuffled mini-batch steps of these sizes, separated by commas
    #[arg(long, value_delimiter = ',', value_name = "B", conflicts_with = "sweep", value_parser = clap::value_parser!(u32).range(1..))]
    batch_size: Vec<u32>,
    /// Time these fuzzy rules on 100,000 rows, on the CPU
    #[arg(long, value_name = "FILE.fll", conflicts_with_all = ["size", "loss", "models", "storage", "sparse", "device", "sweep", "batch_size", "report"])]
    rules: Option<PathBuf>,
    /// Write a page that plots the CPU against the GPU by size
    #[arg(long, value_name = "FILE.html", conflicts_with_all = ["sweep", "batch_size"])]
    report: Option<PathBuf>,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
}

const WIDTHS: [usize; 4] = [16, 100, 512, 2048];

/// Sizes of about each number of `values`, at each width. Wide data needs some rows to be a fit.
fn grid(values: &[usize], widths: &[usize]) -> Vec<Size> {
    let sizes = values.iter().flat_map(|values| {
        widths.iter().map(move |&columns| Size { rows: values / columns, columns })
    });
    sizes.filter(|size| size.rows >= 16 * size.columns).collect()
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if let Some(path) = &arguments.rules {
        let (rows, cpu) = (100_000, cpu_name());
        let seconds = time_rules(&System::load(path)?, rows)?;
        return match arguments.json {
            true => output::print_json(&json!({ "cpu": cpu, "rows": rows, "seconds": seconds })),
            false => output::print(format!("{rows} rows in {} on {cpu}", duration(seconds))),
        };
    }
    check_output(arguments.report.as_deref(), [])?;
    let gpu = if arguments.sweep { Devices::Gpu } else { arguments.device }.gpu()?;
    let software = gpu.as_ref().is_some_and(|gpu| gpu.adapter().software);
    let or_default =
        |default| if arguments.size.is_empty() { default } else { arguments.size.clone() };
    let (form, described) = match (arguments.sparse, arguments.storage) {
        (Some(entries), _) => (Form::Sparse(entries), "sparse Zipf columns"),
        (_, Storage::F16) => (Form::F16, "raw correlated columns, stored as f16"),
        _ => (Form::F32, "raw correlated f32 columns"),
    };
    let models =
        arguments.models.map_or(if arguments.loss == Loss::Softmax { 10 } else { 1 }, usize::from);
    let bench = |size: &Size| Bench {
        rows: size.rows,
        columns: size.columns,
        loss: arguments.loss,
        form,
        models,
    };
    // A software adapter only shows that all this runs, so it gets small sizes.
    let small = grid(&[1_000_000], &WIDTHS);

    let (results, shown) = if let (Some(gpu), true) = (&gpu, arguments.sweep) {
        let sizes = or_default(if software {
            small
        } else {
            grid(&[250_000_000], &[4, 16, 32, 64, 100, 256, 512, 1000, 2048])
        });
        let timings = each(&sizes, |size| bench(size).sweep(gpu))?.concat();
        (json!(timings), sweep_table(&timings))
    } else {
        let in_batches = !arguments.batch_size.is_empty();
        let default = if arguments.sparse.is_some() {
            vec![Size { rows: 200_000, columns: 100_000 }]
        } else if in_batches {
            grid(&[1_000_000, 100_000_000], &[100])
        } else {
            grid(&[1_000_000, 10_000_000, 100_000_000], &WIDTHS)
        };
        let mut jobs: Vec<(Size, Option<&Gpu>)> = Vec::new();
        for size in or_default(default) {
            let too_slow =
                software && arguments.size.is_empty() && size.rows * size.columns > 1_000_000;
            jobs.extend((arguments.device != Devices::Gpu).then_some((size, None)));
            jobs.extend(gpu.as_ref().filter(|_| !too_slow).map(|gpu| (size, Some(gpu))));
        }
        if in_batches {
            let sizes: Vec<usize> =
                arguments.batch_size.iter().map(|&size| size as usize).collect();
            let timings =
                each(&jobs, |(size, gpu)| bench(size).time_batches(*gpu, &sizes))?.concat();
            (json!(timings), batch_table(&timings))
        } else {
            let timings = each(&jobs, |(size, gpu)| bench(size).time(*gpu))?;
            arguments.report.iter().try_for_each(|path| {
                output::save_page(path, &schuss::report::bench_page(&timings))
            })?;
            (json!(timings), timing_table(&timings))
        }
    };

    let adapter = gpu.as_ref().map(Gpu::adapter);
    if arguments.json {
        return output::print_json(
            &json!({ "cpu": cpu_name(), "adapter": adapter, "results": results }),
        );
    }
    let sharing = if models > 1 { format!(", {models} outputs a step") } else { String::new() };
    let caveat =
        if software { ", a software adapter: its times say nothing of a GPU's" } else { "" };
    let gpu = adapter.map_or(String::new(), |adapter| {
        format!("\ngpu: {} on {}{caveat}", adapter.name, adapter.api)
    });
    output::print(format!(
        "{} loss, {described}{sharing}\ncpu: {}{gpu}\n\n{shown}",
        arguments.loss.name(),
        cpu_name()
    ))
}

fn each<J, T>(jobs: &[J], time: impl Fn(&J) -> Result<T>) -> Result<Vec<T>> {
    let bar = output::progress("timing", Some(jobs.len()));
    bar.wrap_iter(jobs.iter()).map(time).collect()
}

fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

fn timing_table(timings: &[Timing]) -> String {
    let row = |timing: &Timing| {
        [
            format!("{}x{}", timing.rows, timing.columns),
            device(timing.device, timing.software),
            duration(timing.step_seconds),
            rounded(timing.gb_per_second, 3),
            rounded(timing.read_gb_per_second, 3),
            percent(timing.share_of_read),
            if timing.upload_seconds > 0.0 { duration(timing.upload_seconds) } else { "-".into() },
            duration(timing.fit_seconds),
            timing.fit_passes.to_string(),
        ]
    };
    let headings = [
        "size",
        "device",
        "step",
        "GB/s",
        "read GB/s",
        "of read",
        "upload",
        "to converge",
        "passes",
    ];
    table(&headings, 2, timings.iter().map(row))
}

fn device(kind: DeviceKind, software: bool) -> String {
    if software { "gpu (software)" } else { kind.name() }.to_owned()
}

fn batch_table(timings: &[BatchTiming]) -> String {
    let row = |timing: &BatchTiming| {
        let (size, speed) = (
            format!("{}x{}", timing.rows, timing.columns),
            rounded(timing.rows_per_second * 1e-6, 3),
        );
        [
            size,
            device(timing.device, timing.software),
            timing.batch_size.to_string(),
            duration(timing.step_seconds),
            speed,
        ]
    };
    table(&["size", "device", "batch", "step", "million rows/s"], 2, timings.iter().map(row))
}

fn sweep_table(timings: &[SweepTiming]) -> String {
    let row = |timing: &SweepTiming| {
        let geometry = timing.geometry;
        let rivals = timings
            .iter()
            .filter(|other| (other.rows, other.columns) == (timing.rows, timing.columns));
        let fastest = rivals.into_iter().all(|other| other.step_seconds >= timing.step_seconds);
        let marks = [timing.default.then_some("default"), fastest.then_some("fastest")];
        [
            format!("{}x{}", timing.rows, timing.columns),
            if geometry.subgroups { "subgroups" } else { "barriers" }.to_owned(),
            if geometry.checks { "on" } else { "off" }.to_owned(),
            geometry.lanes.to_string(),
            geometry.rows_in_flight.to_string(),
            geometry.workgroups.to_string(),
            duration(timing.step_seconds),
            rounded(timing.gb_per_second, 3),
            percent(timing.share_of_read),
            marks.into_iter().flatten().collect::<Vec<_>>().join(", "),
        ]
    };
    let headings = [
        "size",
        "row sums",
        "checks",
        "lanes",
        "rows",
        "workgroups",
        "step",
        "GB/s",
        "of read",
        "",
    ];
    table(&headings, 3, timings.iter().map(row))
}

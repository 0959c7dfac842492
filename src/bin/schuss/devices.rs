//! `schuss devices`.

use clap::Args;
use schuss::{Adapter, Result, cpu_name};
use serde_json::json;

use crate::output::{self, table};

#[derive(Args)]
pub struct Arguments {
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let adapters = Adapter::all();
    let preferred = adapters.first();
    let hardware = preferred.filter(|adapter| !adapter.software);
    if arguments.json {
        let [gpu, auto] = [preferred, hardware].map(|adapter| adapter.map(|adapter| &adapter.name));
        return output::print_json(
            &json!({ "adapters": adapters, "cpu": cpu_name(), "gpu": gpu, "auto_gpu": auto }),
        );
    }

    let row = |adapter: &Adapter| {
        let subgroups = match adapter.subgroup_sizes {
            Some([least, most]) if least == most => least.to_string(),
            Some([least, most]) => format!("{least} to {most}"),
            None => "none".to_owned(),
        };
        [
            adapter.name.clone(),
            adapter.class.into(),
            adapter.api.into(),
            subgroups,
            adapter.driver.clone(),
        ]
    };
    if !adapters.is_empty() {
        output::print(
            table(&["adapter", "class", "API", "subgroups", "driver"], 5, adapters.iter().map(row))
                + "\n",
        )?;
    }
    let on = |adapter: &Adapter| format!("{} on {}", adapter.name, adapter.api);
    let choices = [
        (
            "--device auto",
            hardware.map_or("the CPU, since there is no GPU hardware".into(), |gpu| {
                format!("{} for long jobs, else the CPU", on(gpu))
            }),
        ),
        ("--device gpu", preferred.map_or("fails, since there is no adapter".into(), on)),
        ("--device cpu", cpu_name()),
    ];
    output::print(table(&[], 2, choices.map(|(flag, choice)| [flag.to_owned(), choice])))
}

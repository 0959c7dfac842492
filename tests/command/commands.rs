//! What each command prints, writes and exits with.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

const HOUSES: &str = "area,beds,price\n50,1,210\n70,3,290\n80,2,310\n120,4,450\n";

#[test]
fn fit_prints_a_table_or_json() {
    let scratch = Scratch::new();
    let table = scratch.write("d.csv", HOUSES).run("fit d.csv");
    let words: Vec<&str> = table.split_whitespace().collect();
    assert_has(
        &words.join(" "),
        &["(intercept) 50 area 3 beds 10", "status converged", "loss squared", "R² 1"],
    );

    let fit = scratch.json("fit d.csv --device reference");
    let mut keys: Vec<&str> = fit.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    let expected = "classes coefficients cost device features history intercept l1 l2 loss passes rows seconds status warnings";
    assert_eq!(keys.join(" "), expected);
    assert_eq!(
        (&fit["device"]["kind"], &fit["device"]["passes"]),
        (&json!("reference"), &fit["passes"])
    );
}

#[test]
fn predict_matches_columns_by_name() {
    let scratch = Scratch::new();
    scratch.write("d.csv", HOUSES).run("fit d.csv -o m.json");
    let prediction = |arguments| {
        scratch.run(arguments).strip_prefix("prediction\n").unwrap().trim().parse().unwrap()
    };
    scratch
        .write("new.csv", "beds,street,area\n3,\"Elm, North\",100\n")
        .write("bare.csv", "100,3\n");
    assert_near(
        &[prediction("predict m.json new.csv"), prediction("predict m.json bare.csv")],
        &[380.0; 2],
        1e-10,
    );
    scratch.run("predict m.json new.csv -o out.csv");
    assert_eq!(scratch.read("out.csv"), scratch.run("predict m.json new.csv"));
    scratch
        .write("new.csv", "area,age\n1,2\n")
        .refuses("predict m.json new.csv", &["no column \"beds\"", "area, age"]);
    scratch.refuses("predict d.csv d.csv", &["d.csv", "not a usable schuss model"]);
}

#[test]
fn score_without_a_header_keeps_the_target_out_of_the_features() {
    let scratch = Scratch::new();
    let rows = "3,1,1\n8,2,3\n9,5,2\n15,3,6\n";
    scratch
        .write("d.csv", format!("y,a,b\n{rows}"))
        .write("bare.csv", rows)
        .run("fit d.csv --target y -o m.json");
    assert_eq!(scratch.json("score m.json bare.csv --target c1")["r2"], 1.0);
}

#[test]
fn descent_options_and_features_reach_the_model() {
    let scratch = Scratch::new();
    let rows: String = (0..40)
        .map(|k| format!("{},{},{}\n", 1 + k % 5, 2 + k / 5, 5 + 3 * (1 + k % 5) * (2 + k / 5)))
        .collect();
    scratch
        .write("d.csv", format!("front,depth,y\n{rows}"))
        .write("new.csv", "depth,front\n10,20\n");
    let only_area = "fit d.csv --ignore front,depth --combine front*depth";
    let fit = scratch.json(&format!("{only_area} -o m.json"));
    assert_eq!((&fit["features"], theta(&fit)), (&json!(["front*depth"]), vec![5.0, 3.0]));
    assert_eq!(scratch.run("predict m.json new.csv"), "prediction\n605.0\n");
    scratch.refuses("fit d.csv --combine front*y", &["uses the target"]);
    scratch.refuses("fit d.csv --combine front*dept", &["dept", "front, depth"]);

    let warm =
        scratch.json(&format!("{only_area} --solver sgd --epochs 1 --average --warm-start m.json"));
    assert_near(&theta(&warm), &[5.0, 3.0], 1e-9);
    let race = scratch.json("fit d.csv --solver mini-batch --batch-size 8 --learning-rate 0.1,50 --validation 0.25 --epochs 30");
    assert_eq!(
        (&race["rows"], &race["learning_rate"], &race["candidates"][1]["status"]),
        (&json!(30), &json!(0.1), &json!("diverged"))
    );
    assert_near(
        &[race["candidates"][0]["score"].as_f64().unwrap()],
        &[race["validation"]["loss"].as_f64().unwrap()],
        1e-9,
    );
}

#[test]
fn class_names_stay_text_in_a_spreadsheet() {
    let scratch = Scratch::new();
    scratch
        .write(
            "d.csv",
            "x,y\n0,=SUM(A1)\n0,\"b,c\"\n0,=SUM(A1)\n1,\"b,c\"\n1,\"b,c\"\n1,=SUM(A1)\n",
        )
        .run("fit d.csv -o m.json");
    let output = scratch.run("predict m.json d.csv");
    assert!(
        output.starts_with(
            "prediction,probability_=SUM(A1),\"probability_b,c\"\n'=SUM(A1),0.6666666666666"
        ),
        "{output}"
    );
    assert_has(&output, &["\n\"b,c\",0.3333333333333"]);
}

#[test]
fn generated_files_hold_the_synthetic_data() {
    let (scratch, settings) =
        (Scratch::new(), "--loss logistic --seed 9 --correlation 0.5 --scale-spread 10 --noise 2");
    let direct = scratch.json(&format!("fit --synthetic 3e4x4 {settings}"));
    for (file, tolerance) in [("d.npy", 1e-9), ("d.csv", 1e-5)] {
        let truth = scratch.json(&format!("generate 30000x4 {settings} -o {file}"));
        assert_eq!(theta(&truth), theta(&direct["truth"]));
        assert_near(&theta(&scratch.json(&format!("fit {file}"))), &theta(&direct), tolerance);
    }
    assert_ne!(theta(&scratch.json("fit --synthetic 3e4x4 --loss logistic")), theta(&direct));
}

#[test]
fn a_diverged_fit_fails_and_leaves_the_old_model() {
    let scratch = Scratch::new();
    scratch.write("d.csv", HOUSES).write("m.json", "old");
    let (stdout, stderr) = scratch
        .exits(1, "fit d.csv --solver batch --scale none --learning-rate 0.5 -o m.json --json");
    assert_has(&stderr, &["diverged", "learning rate 0.5"]);
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap()["status"], "diverged");
    assert_eq!((scratch.read("m.json"), scratch.files()), ("old".to_owned(), 2));
}

#[test]
fn a_model_that_did_not_converge_says_so_when_it_is_used() {
    let scratch = Scratch::new();
    scratch
        .write("d.csv", HOUSES)
        .exits(1, "fit d.csv --solver batch --epochs 2 --tolerance 1e-9 -o m.json");
    assert_has(&scratch.exits(0, "predict m.json d.csv").1, &["warning", "not-converged"]);
}

#[test]
fn bad_calls_are_refused_before_any_work() {
    let scratch = Scratch::new();
    scratch.write("d.csv", HOUSES);
    scratch.refuses("fit", &["DATA"]);
    scratch.refuses("fit d.csv --l2 -1", &["l2", "-1"]);
    scratch.refuses("fit d.csv --epochs 5", &["epochs", "batch"]);
    scratch.refuses("fit d.csv --noise 2", &["--noise"]);
    scratch.refuses("fit --synthetic 10x0", &["10x0"]);
    scratch.refuses("fit --synthetic 10x100001", &["100000"]);
    scratch.refuses("fit d.csv -o nowhere/m.json", &["nowhere/m.json", "cannot be written"]);
    scratch.refuses("fit d.csv -o ./d.csv", &["is an input"]);
    assert_eq!((scratch.read("d.csv"), scratch.files()), (HOUSES.to_owned(), 1));
}

#[test]
fn a_failed_write_leaves_the_old_file() {
    let scratch = Scratch::new();
    scratch.write("out", "old");
    let fail = |out: &mut dyn std::io::Write| {
        out.write_all(&[0; 1 << 20]).and(Err(std::io::ErrorKind::StorageFull.into()))
    };
    assert!(schuss::io::write_atomically(&scratch.path("out"), fail).is_err());
    assert_eq!((scratch.read("out"), scratch.files()), ("old".to_owned(), 1));
}

#[test]
fn a_closed_pipe_is_quiet() {
    let scratch = Scratch::new();
    scratch.run("generate 100000x1 -o d.npy");
    scratch.run("fit d.npy -o m.json");
    let mut child = scratch
        .command("predict m.json d.npy")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty());
}

#[test]
#[cfg(target_os = "linux")]
fn without_an_adapter_auto_uses_the_cpu_and_gpu_fails() {
    let run = |arguments| {
        Scratch::new().command(arguments).env("WGPU_BACKEND", "metal").output().unwrap()
    };
    assert!(run("fit --synthetic 100x2").status.success());
    let failed = run("fit --synthetic 100x2 --device gpu");
    assert_eq!(failed.status.code(), Some(1));
    assert_has(
        &String::from_utf8_lossy(&failed.stderr),
        &["no GPU adapter", "mesa-vulkan-drivers"],
    );
    assert_has(&String::from_utf8_lossy(&run("devices").stdout), &["no adapter"]);
}

#[test]
fn check_and_bench_on_the_cpu() {
    let scratch = Scratch::new();
    assert_has(
        &scratch.write("d.csv", HOUSES).run("check d.csv --device cpu"),
        &["against differences", "9 of 9"],
    );
    let bench = scratch.json("bench --device cpu --size 2000x8");
    let [speed, seconds] =
        ["gb_per_second", "step_seconds"].map(|key| bench["results"][0][key].as_f64().unwrap());
    assert_near(&[speed * seconds * 1e9], &[64_000.0], 1e-6);
}

#[test]
#[ignore = "needs a GPU adapter"]
fn devices_check_and_bench_on_the_gpu() {
    let scratch = Scratch::new();
    let devices = scratch.json("devices");
    let software = devices["adapters"][0]["software"] == true;
    assert_eq!(devices["auto_gpu"].is_null(), software);
    assert_eq!(scratch.json("check --device gpu")["passed"], true);
    assert_eq!(scratch.run("bench --size 2000x8").contains("gpu (software)"), software);
    let sweep = scratch.json("bench --sweep --size 50000x4");
    assert_eq!(
        (&sweep["results"][0]["default"], &sweep["results"][1]["default"]),
        (&json!(true), &json!(false))
    );
    assert_eq!(scratch.json("fit --synthetic 1000x3 --device gpu")["device"]["kind"], "gpu");
}

#[test]
#[cfg(unix)]
fn ctrl_c_saves_the_model_so_far_and_keeps_an_earlier_one() {
    let scratch = Scratch::new();
    let interrupt = || {
        // A signal that comes before the fit has begun just ends the process, so wait longer.
        let attempt = |doublings: u32| {
            let endless = "fit --synthetic 5000x3 --solver sgd --epochs 1000000 --json -o m.json";
            let mut command = scratch.command(endless);
            let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            std::thread::sleep(std::time::Duration::from_millis(200 << doublings));
            let kill = format!("kill -INT {}", child.id());
            std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
            child.wait_with_output().unwrap()
        };
        let output = (0..8).map(attempt).find(|output| !output.stdout.is_empty()).unwrap();
        assert_eq!(output.status.code(), Some(130));
        String::from_utf8(output.stderr).unwrap()
    };
    interrupt();
    assert_has(&scratch.read("m.json"), &["cancelled"]);
    let resumed =
        scratch.json("fit --synthetic 5000x3 --solver sgd --epochs 1 --warm-start m.json");
    assert_eq!(
        resumed["history"][0].as_f64().map(|first| first
            <= scratch.json("fit --synthetic 5000x3 --solver sgd --epochs 1")["history"][0]
                .as_f64()
                .unwrap()),
        Some(true)
    );

    scratch.run("fit --synthetic 100x3 -o m.json");
    let earlier = scratch.read("m.json");
    assert_has(&interrupt(), &["m.json is unchanged", "m.cancelled.json"]);
    assert_eq!(scratch.read("m.json"), earlier);
    assert_has(&scratch.read("m.cancelled.json"), &["cancelled"]);
}

#[test]
fn a_kill_in_mid_write_leaves_the_old_file() {
    let scratch = Scratch::new();
    let mut child =
        scratch.write("d.csv", "old").command("generate 1e9x10 -o d.csv").spawn().unwrap();
    let is_begun = |entry: std::io::Result<std::fs::DirEntry>| {
        entry.and_then(|entry| entry.metadata()).is_ok_and(|about| about.len() > 1000)
    };
    while !std::fs::read_dir(scratch.path("")).unwrap().any(is_begun)
        && child.try_wait().unwrap().is_none()
    {
        std::thread::yield_now();
    }
    child.kill().unwrap();
    assert!(!child.wait().unwrap().success());
    assert_eq!((scratch.read("d.csv"), scratch.files()), ("old".to_owned(), 2));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error() {
    let scratch = Scratch::new();
    scratch.refuses("fit --synthetic 100x3 -o /dev/full", &["/dev/full", "No space"]);
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert_has(
            &Scratch::new().run(&format!("completions {shell}")),
            &["schuss", "learning-rate"],
        );
    }
}

//! `schuss fuzzy`, and fits that learn rules.

use crate::support::*;

const FAN: &str = include_str!("../../docs/fan.fll");

/// The cells below the header. An empty one is NaN.
fn cells(csv: &str) -> Vec<Vec<f64>> {
    csv.lines()
        .skip(1)
        .map(|line| line.split(',').map(|cell| cell.parse().unwrap_or(f64::NAN)).collect())
        .collect()
}

#[track_caller]
fn assert_same(found: &[f64], expected: &[f64], tolerance: f64) {
    let known = |values: &[f64]| {
        values.iter().map(|&value| if value.is_nan() { 1e99 } else { value }).collect::<Vec<_>>()
    };
    assert_near(&known(found), &known(expected), tolerance);
}

fn with_fixture(name: &str) -> Scratch {
    let scratch = Scratch::new();
    for kind in ["fll", "csv"] {
        scratch.write(
            &format!("own.{kind}"),
            std::fs::read(format!(
                "{}/tests/fixtures/fuzzy/{name}.{kind}",
                env!("CARGO_MANIFEST_DIR")
            ))
            .unwrap(),
        );
    }
    scratch
}

#[test]
fn outputs_are_pyfuzzylites() {
    for name in ["greenhouse", "brakes", "boiler"] {
        let scratch = with_fixture(name);
        let (found, stored) = (scratch.run("fuzzy own.fll own.csv"), scratch.read("own.csv"));
        assert!(stored.lines().next().unwrap().ends_with(found.lines().next().unwrap()));
        let expected: Vec<f64> = cells(&stored).iter().flat_map(|row| row[2..].to_vec()).collect();
        assert_same(&cells(&found).concat(), &expected, 1e-9);
    }
}

#[test]
fn rows_without_a_rule_or_a_value_are_counted() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "note,Temperature\na,5\nb,41\nc,\nd,-3\n");
    for (default, expected) in
        [("nan", "speed\n20.0\nnan\nnan\nnan\n"), ("7", "speed\n20.0\n7.0\nnan\n7.0\n")]
    {
        scratch.write("f.fll", FAN.replace("nan", default));
        let (stdout, stderr) = scratch.exits(0, "fuzzy f.fll d.csv");
        assert_eq!(stdout, expected);
        assert_has(
            &stderr,
            &["speed in 2 of 4 rows", &format!("default, {default}"), "1 in Temperature"],
        );
    }
    scratch
        .write("e.csv", "heat\n1\n")
        .refuses("fuzzy f.fll e.csv", &["e.csv", "\"temperature\"", "heat"]);
}

#[test]
fn a_file_as_people_type_it() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "20\n");
    let utf16: Vec<u8> =
        format!("\u{feff}{FAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        FAN.replace('\n', " # note\r\n\r\n"),
        FAN.replace('\n', "\r"),
        FAN.replace(' ', "\t\u{a0}"),
        FAN.replace("if ", "IF ").replace("Trapezoid", "trapezoid").replace("term:", "Term :"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(scratch.write("f.fll", bytes).run("fuzzy f.fll d.csv"), "speed\n50.0\n");
    }
}

#[test]
fn faults_in_rules_name_their_line() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "temperature\n20\n");
    for (old, new, words) in [
        ("Trapezoid 0 0 10 25", "Function sin(x)", ["line 4", "\"Function\""]),
        ("0 0 10 25", "0 0 10", ["line 4", "3 numbers"]),
        ("0 0 10 25", "0 10 5 25", ["line 4", "ascending"]),
        ("0 0 10 25", "0 0 10 2,5", ["line 4", "\"2,5\""]),
        ("hot Trap", "cold Trap", ["line 5", "already"]),
        ("speed is slow", "speed is not slow with 2", ["line 14", "negative"]),
        ("0 40\n", "40 0\n", ["line 2", "range"]),
        ("WeightedAverage", "Bisector 100", ["line 8", "Bisector"]),
        ("WeightedAverage", "WeightedAverage Tsukamoto", ["line 8", "Tsukamoto"]),
        ("WeightedAverage", "Centroid", ["line 10", "membership function"]),
        ("default: nan", "lock-previous: true", ["line 9", "lock-previous"]),
        ("Constant 20", "Linear 1 2 3", ["line 10", "1 inputs"]),
        ("General", "Highest 1", ["line 13", "Highest"]),
        ("activation: General", "conjunction: EinsteinProduct", ["line 13", "EinsteinProduct"]),
        ("is cold", "is extremely cold", ["line 14", "extremely"]),
        ("is cold", "is warm", ["line 14", "no term \"warm\""]),
        ("if temperature is cold", "if (temperature is cold", ["line 14", "\")\""]),
        ("if temperature is hot", "if speed is slow", ["line 15", "no input \"speed\""]),
        ("is fast", "is fast with -1", ["line 15", "weight"]),
    ] {
        scratch.write("f.fll", FAN.replace(old, new)).refuses("fuzzy f.fll d.csv", &words);
    }
}

#[test]
fn consequents_are_learned_and_exported() {
    let scratch = with_fixture("boiler");
    let rules = scratch.read("own.fll").replace("75\n  lock-range: true", "75");
    scratch.write("own.fll", rules).run("fuzzy own.fll own.csv -o flow.csv");
    let rows = scratch
        .read("own.csv")
        .lines()
        .zip(scratch.read("flow.csv").lines())
        .map(|(own, flow)| format!("{flow},x,{}\n", own.rsplitn(3, ',').last().unwrap()))
        .collect::<String>();
    scratch.write("d.csv", rows);
    let fit =
        scratch.json("fit d.csv --rules own.fll -o m.json --export-rules l.fll --report r.html");
    assert_near(&theta(&fit), &[0.0, 24.0, -1.1, 0.3, 48.0, -1.4, 0.5, 55.0], 1e-8);
    assert_has(
        &fit.to_string(),
        &["flow=usual*wind", "then flow is high = 55 − 1.4·outside + 0.5·wind", "no rule fires in"],
    );
    assert_eq!(scratch.run("rules m.json"), scratch.read("l.fll"));
    assert_has(
        &scratch.read("r.html"),
        &["The terms of wind", "The response to outside", "flow is low = 24"],
    );
    let expected: Vec<f64> = cells(&scratch.read("flow.csv")).iter().map(|row| row[0]).collect();
    for command in ["predict m.json d.csv", "fuzzy l.fll d.csv"] {
        let (stdout, stderr) = scratch.exits(0, command);
        assert_same(&cells(&stdout).concat(), &expected, 1e-8);
        assert_has(&stderr, &["no rule fires", "default, 30"]);
    }
    scratch.refuses("fit d.csv --rules own.fll --export-rules own.fll", &["overwritten"]);
    with_fixture("brakes").refuses("fit own.csv --rules own.fll", &["Mamdani", "WeightedAverage"]);
}

#[test]
fn a_rule_that_the_data_never_fires_predicts_nothing() {
    let scratch = Scratch::new();
    scratch
        .write("f.fll", FAN)
        .write("d.csv", "temperature,speed\n1,9\n2,10\n3,11\n")
        .write("e.csv", "temperature,speed\n2,10\n35,3\n");
    assert_has(
        &scratch.exits(0, "fit d.csv --rules f.fll -o m.json").1,
        &["cannot be learned", "fast"],
    );
    let (stdout, stderr) = scratch.exits(0, "predict m.json e.csv");
    assert_same(&cells(&stdout).concat(), &[10.0, f64::NAN], 1e-12);
    assert_has(&stderr, &["no rule fires in 1 rows"]);
    assert_eq!(scratch.json("score m.json e.csv")["rows"], 1);
    scratch
        .write("far.csv", "temperature,speed\n300,1\n290,2\n")
        .refuses("fit far.csv --rules f.fll", &["no rule fires", "units"]);
}

#[test]
fn terms_are_laid_over_columns_and_the_others_stay() {
    let scratch = Scratch::new();
    let row = |k: i32| (f64::from(k % 9), f64::from(k / 9 % 5), f64::from(k * k % 7));
    let rows = (0..90).map(row).map(|(a, b, c)| {
        format!("{a},{b},{c},{},{}\n", ["u", "v"][c as usize % 2], (a - 4.0).abs() * b + 3.0 * c)
    });
    scratch.write("d.csv", format!("air temp,max,c,kind,y\n{}", rows.collect::<String>()));
    let fit = |more: &[&str]| {
        scratch
            .command("fit d.csv --fuzzy max:2 -o m.json --json")
            .args(["--fuzzy", "air temp:3"])
            .args(more)
            .output()
            .unwrap()
    };
    let found: serde_json::Value = serde_json::from_slice(
        &fit(&["--ignore", "kind", "--l2", "0", "--penalize-scaled"]).stdout,
    )
    .unwrap();
    assert_near(&theta(&found), &[0.0, 3.0, 0.0, 0.0, 0.0, 16.0, 0.0, 16.0], 1e-9);
    assert_eq!(found["warnings"].as_array().unwrap().len(), 0);
    scratch.run("rules m.json -o l.fll");
    let targets: Vec<f64> = cells(&scratch.read("d.csv")).iter().map(|row| row[4]).collect();
    assert_near(&cells(&scratch.run("fuzzy l.fll d.csv")).concat(), &targets, 1e-9);

    assert!(fit(&[]).stderr.is_empty());
    assert_near(&cells(&scratch.run("predict m.json d.csv")).concat(), &targets, 1e-9);
    scratch.refuses("rules m.json", &["categories"]);
    for (option, word) in [
        ("kind:3", "category"),
        ("c:1", "at least 2"),
        ("d:3", "\"d\""),
        ("c:99,max:99", "4096"),
        ("c", "temperature:5"),
    ] {
        scratch.refuses(&format!("fit d.csv --fuzzy {option}"), &[word]);
    }
}

#[test]
fn terms_reach_across_an_empty_stretch_and_read_any_kind_of_number() {
    let scratch = Scratch::new();
    scratch
        .write("d.csv", "day,y\n2024-01-01,0\n2024-01-02,1\n2024-01-10,9\n2024-01-11,10\n")
        .write("e.csv", "day\n2024-01-06\n");
    assert_has(&scratch.exits(0, "fit d.csv --fuzzy day:6 --export-rules l.fll").1, &["only 4"]);
    assert_near(&cells(&scratch.run("fuzzy l.fll e.csv")).concat(), &[5.0], 1e-9);
    scratch
        .write("f.fll", FAN)
        .write("units.csv", "temperature\n20 °C\n")
        .write("words.csv", "temperature\nwarm\ncold\n");
    assert_eq!(scratch.run("fuzzy f.fll units.csv"), "speed\n50.0\n");
    scratch.refuses("fuzzy f.fll words.csv", &["temperature", "\"warm\""]);
}

#[test]
fn the_metrics_of_a_fit_leave_out_the_rows_that_it_left_out() {
    let (scratch, rules) = (
        Scratch::new(),
        "InputVariable: x\nrange: 0 10\nterm: low Triangle 0 2 4\nOutputVariable: y\n\
         defuzzifier: WeightedAverage\ndefault: 0\nterm: u Linear 0 0\n\
         RuleBlock:\nrule: if x is low then y is u\n",
    );
    scratch.write("r.fll", rules).write("d.csv", "x,y\n1,51\n2,52\n3,53\n9,60\n");
    let fit = scratch.json("fit d.csv --rules r.fll --metrics -o m.json");
    let errors = [&fit["metrics"], &scratch.json("score m.json d.csv")]
        .map(|metrics| metrics["rmse"].as_f64().unwrap());
    assert_near(&errors, &[0.0, 30.0], 1e-9);
}

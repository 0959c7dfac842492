//! LIBSVM files, and files that exceed the memory budget.

use serde_json::json;

use crate::support::*;

const SPARSE: &str = "3 1:1\n4 3:1\n1\n9 1:1 3:2\n";

#[test]
fn libsvm_as_it_is_written() {
    let zero_based = SPARSE.replace(" 1:", " 0:").replace("3:", "2:");
    let cases = [
        (SPARSE.to_owned(), "1"),
        (zero_based, "0"),
        ("# by hand\r\n+3 qid:1 1:1e0 # one\r\n\r\n4\t3:1 \r\n1\r\n9.0 3:2  1:1".to_owned(), "1"),
    ];
    for (text, first) in cases {
        let fit = Scratch::new().write("d", text).json("fit d");
        assert_eq!((&fit["features"][0], &fit["warnings"]), (&json!(first), &json!([])));
        assert_near(&theta(&fit), &[1.0, 2.0, 0.0, 3.0], 1e-12);
    }
    let faults = [
        ("2 1:1 1:2", "twice"),
        ("2 1:x", "1:x"),
        ("2 1:nan", "1:nan"),
        ("1,2 1:1", "one label"),
        ("1:1 2:1", "no label"),
        ("2 100000000:1", "below 100000000"),
    ];
    for (line, word) in faults {
        Scratch::new().write("d", format!("{SPARSE}{line}\n")).refuses("fit d", &["line 5", word]);
    }
}

#[test]
fn a_model_keeps_its_index_base_and_its_width() {
    let scratch = Scratch::new();
    scratch.write("d", "3 0:1\n4 2:1\n1\n9 0:1 2:2\n").run("fit d -o m.json");
    assert_has(&scratch.read("m.json"), &["\"index_base\": 0", "\"width\": 3"]);
    let (csv, told) = scratch.write("new", "2:2 7:5\n0 1:1\n").exits(0, "predict m.json new");
    assert_near(
        &csv.lines().skip(1).map(|line| line.parse().unwrap()).collect::<Vec<_>>(),
        &[7.0, 1.0],
        1e-12,
    );
    assert_has(&told, &["past the model's last, 2", "7"]);
    assert_near(&[scratch.json("score m.json d")["rmse"].as_f64().unwrap()], &[0.0], 1e-12);
    scratch.write("d", SPARSE).run("fit d -o m.json");
    scratch.write("new", "0 0:1\n").refuses("predict m.json new", &["line 1", "from 1"]);
}

#[test]
fn a_million_columns_need_only_their_entries() {
    let scratch = Scratch::new();
    let fit = scratch
        .write("d", SPARSE.replace("3:", "1000000:"))
        .json("fit d -o m.json --report r.html");
    let theta = theta(&fit);
    assert_eq!((theta.len(), &fit["features"][999_999]), (1_000_001, &json!("1000000")));
    assert_near(&[theta[0], theta[1], theta[2], theta[1_000_000]], &[1.0, 2.0, 0.0, 3.0], 1e-12);
    assert_near(
        &[scratch.json("fit d --warm-start m.json --solver batch --epochs 0")["cost"]
            .as_f64()
            .unwrap()],
        &[0.0],
        1e-12,
    );
}

#[test]
fn every_format_streams_to_the_same_fit() {
    let scratch = Scratch::new();
    scratch.run("generate 30000x12 --loss logistic --correlation 0.8 --mean-spread 5 -o d.npy");
    scratch.run("generate 30000x12 --loss logistic --correlation 0.8 --mean-spread 5 -o d.csv");
    let (csv, mut sparse, mut columns) =
        (scratch.read("d.csv"), String::new(), vec![Vec::new(); 13]);
    for line in csv.lines().skip(1) {
        let (features, label) = line.rsplit_once(',').unwrap();
        sparse += &(features
            .split(',')
            .enumerate()
            .fold(label.to_owned(), |line, (j, value)| format!("{line} {j}:{value}"))
            + "\n");
        columns
            .iter_mut()
            .zip(line.split(','))
            .for_each(|(column, value)| column.extend(value.parse::<f64>().unwrap().to_be_bytes()));
    }
    scratch
        .write("d.svm", sparse)
        .write("f.npy", npy(">f8", true, "(30000, 13)", &columns.concat()));
    let whole = scratch.json("fit d.npy -o m.json");
    for data in ["d.npy", "f.npy", "d.csv", "d.svm"] {
        let fit = scratch.json(&format!("fit {data} --memory 1M --report r.html"));
        assert_eq!(
            (&fit["status"], &fit["device"]["streamed"]),
            (&json!("converged"), &json!(true))
        );
        assert_near(&[fit["cost"].as_f64().unwrap()], &[whole["cost"].as_f64().unwrap()], 1e-8);
        let score = scratch.json(&format!("score m.json {data} --index-base 0"));
        assert_near(
            &[score["log_loss"].as_f64().unwrap()],
            &[whole["cost"].as_f64().unwrap()],
            1e-8,
        );
        assert_eq!(
            scratch.run(&format!("predict m.json {data} --index-base 0")).lines().count(),
            30_001
        );
    }
    assert_eq!(scratch.files(), 6);
    scratch.refuses("fit d.npy --memory 1K", &["memory budget", "1M"]);
}

/// The file is nearly all holes, so it takes no room.
#[cfg(unix)]
#[test]
fn values_past_two_to_the_32_are_read_from_their_place() {
    use std::os::unix::fs::FileExt;

    use schuss::io::{Columns, Dialect, Table};

    let (scratch, rows) = (Scratch::new(), (1usize << 30) + 2);
    scratch.write("d.npy", npy("<f4", false, &format!("({rows}, 4)"), &[]));
    let last = [1f32, 2.0, 3.0, 4.0].map(f32::to_le_bytes);
    let file = std::fs::OpenOptions::new().write(true).open(scratch.path("d.npy")).unwrap();
    file.write_all_at(last.as_flattened(), 128 + 16 * (rows as u64 - 1)).unwrap();
    let source = Table::open(scratch.path("d.npy"), &Dialect::default(), &[])
        .unwrap()
        .training_data(Columns::default(), &mut Vec::new())
        .unwrap();
    let end = source.read(rows - 2..rows).unwrap();
    assert_eq!(
        (
            source.rows(),
            end.features().get(0, 2),
            end.features().get(1, 2),
            end.targets().get(1, 0)
        ),
        (rows, 0.0, 3.0, 4.0)
    );

    scratch
        .write("lie.npy", npy("<f4", false, "(4294967296, 4294967297)", &[0; 16]))
        .refuses("fit lie.npy", &["4294967296 × 4294967297", "16 bytes"]);
    scratch.write("far.svm", "1 4294967297:1\n0 1:2\n").refuses("fit far.svm", &["4294967297"]);
    scratch.refuses("fit --synthetic 5e9x100 --device cpu", &["5000000000"]);
}

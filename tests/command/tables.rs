//! Categories, dates and gaps, from a table to a model and back to predictions.

use serde_json::json;

use crate::support::*;

const COLOURS: &str = "colour,x,y\nred,0,1\nred,1,3\nblue,0,5\nblue,1,7\ngreen,0,9\ngreen,1,11\n";

fn predictions(csv: &str) -> Vec<f64> {
    csv.lines()
        .skip(1)
        .map(|line| if line == "\"\"" { -1.0 } else { line.parse().unwrap() })
        .collect()
}

#[test]
fn a_category_has_a_baseline_unless_a_penalty_or_no_intercept_leaves_room() {
    let scratch = Scratch::new();
    let fit = scratch.write("d.csv", COLOURS).json("fit d.csv");
    assert_eq!(fit["features"], json!(["colour=green", "colour=red", "x"]));
    assert_near(&theta(&fit), &[5.0, 4.0, -4.0, 2.0], 1e-12);
    assert_near(
        &theta(&scratch.json("fit d.csv --no-intercept")),
        &[0.0, 5.0, 9.0, 1.0, 2.0],
        1e-12,
    );
    // Each level's distance from the mean shrinks by 1 / (1 + 3·l2), and the slope by 1 / (1 + 4·l2).
    let fit = scratch.json("fit d.csv --l2 1");
    assert_eq!(fit["features"], json!(["colour=blue", "colour=green", "colour=red", "x"]));
    assert_near(&theta(&fit), &[5.8, 0.0, 1.0, -1.0, 0.4], 1e-12);
    assert_eq!(
        scratch.json("fit d.csv --degree 2")["features"],
        json!(["colour=green", "colour=red", "x", "x^2"])
    );
    scratch.refuses("fit d.csv --combine colour*x", &["colour", "category"]);
    scratch.run("fit d.csv --report r.html");
    assert_has(&scratch.read("r.html"), &["colour=green"]);
}

#[test]
fn numbers_can_be_levels_and_spellings_are_merged_or_named() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "zip,y\n9,1\n9.0,3\n10,5\n10,7\n100,0\n");
    let fit = scratch.json("fit d.csv --categorical zip");
    assert_eq!(fit["features"], json!(["zip=10", "zip=100"]));
    assert_near(&theta(&fit), &[2.0, 4.0, -2.0], 1e-12);
    scratch.write("d.npy", npy("|u1", false, "(5, 2)", &[9, 1, 9, 3, 10, 5, 10, 7, 100, 0]));
    assert_near(&theta(&scratch.json("fit d.npy --categorical c1 -o m.json")), &theta(&fit), 1e-12);
    assert_near(
        &predictions(&scratch.run("predict m.json d.npy")),
        &[2.0, 2.0, 6.0, 6.0, 0.0],
        1e-12,
    );

    scratch.write("d.csv", "city,y\nZürich,1\nZu\u{308}rich\u{a0},2\nOslo,3\nOslo,3\noslo,4\n");
    let fit = scratch.json("fit d.csv");
    assert_eq!(fit["features"], json!(["city=Zürich", "city=oslo"]));
    assert_has(&fit["warnings"].to_string(), &["Oslo", "oslo"]);
}

#[test]
fn predict_answers_every_row_and_names_unseen_levels() {
    let scratch = Scratch::new();
    scratch.write("d.csv", COLOURS).run("fit d.csv -o m.json");
    scratch.write("new.csv", "note,X,colour\n=1,1,green\n,NA,red\n,,\nb,0,pink\nc,2,red\n,,\n\n");
    let (csv, told) = scratch.exits(0, "predict m.json new.csv");
    assert_near(&predictions(&csv), &[11.0, -1.0, -1.0, 5.0, 5.0], 1e-12);
    assert_has(&told, &["\"pink\"", "2 of 5 rows have no prediction", "2 in X"]);
    assert_eq!(scratch.run("predict m.json d.csv").lines().count(), 7);
}

#[test]
fn gaps_cost_their_rows_or_are_filled() {
    let scratch = Scratch::new();
    scratch
        .write("d.csv", "x,kind,unused,y\n0,a,,0\n2,a,,4\nNA,a,,6\n7,a,,14\n9,rare,,null\n3,,,7\n");
    let fit = scratch.json("fit d.csv");
    assert_eq!((&fit["rows"], &fit["features"]), (&json!(3), &json!(["x"])));
    assert_has(
        &fit["warnings"].to_string(),
        &["no values were left out: unused", "3 of 6 rows", "1 in x, 1 in kind, 1 in y"],
    );

    // The mean of x over the rows that have a target is 3.
    let fit = scratch.json("fit d.csv --missing mean -o m.json");
    assert_eq!((&fit["rows"], &fit["features"]), (&json!(5), &json!(["x", "kind=a"])));
    assert_near(&theta(&fit), &[1.0, 2.0, -1.0], 1e-12);
    scratch.write("new.csv", "x,kind\n-,a\n1,NA\n");
    assert_near(&predictions(&scratch.run("predict m.json new.csv")), &[6.0, 3.0], 1e-12);
    assert_eq!(scratch.json("score m.json d.csv")["rows"], 5);
}

#[test]
fn dates_are_days_however_they_are_written() {
    let scratch = Scratch::new();
    let rows = "when,open,y\n1970-01-02,TRUE,7\n1970-01-03 12:00,false,5\n1970-02-01T00:00:00Z,False,62\n1970-01-01,true,5\n";
    assert_near(
        &theta(&scratch.write("d.csv", rows).json("fit d.csv -o m.json")),
        &[0.0, 2.0, 5.0],
        1e-12,
    );
    scratch.write("new.csv", "when,open\n02/01/1970,0\n13/01/1970,true\n");
    assert_near(&predictions(&scratch.run("predict m.json new.csv")), &[2.0, 29.0], 1e-12);
    scratch
        .write("new.csv", "when,open\n02/01/1970,0\n")
        .refuses("predict m.json new.csv", &["--dates"]);
}

#[test]
fn what_a_long_file_shows_late_counts_for_all_of_it() {
    // Only the last row tells that the month comes first, and one column is empty for a long time.
    let row = |i: usize| {
        let (day, late) = (if i == 59_999 { 13 } else { 1 + i % 12 }, i.saturating_sub(50_000));
        format!(
            "01/{day:02}/1970,{},{}\n",
            if late > 0 { ["p", "q"][late % 2] } else { "" },
            2 * (day - 1) + late % 2
        )
    };
    let scratch = Scratch::new();
    scratch.write("d.csv", format!("when,late,y\n{}", (0..60_000).map(row).collect::<String>()));
    for memory in ["1G", "1M"] {
        let fit = scratch.json(&format!("fit d.csv --missing mean --memory {memory}"));
        assert_eq!(
            (&fit["features"], &fit["device"]["streamed"]),
            (&json!(["when", "late=p", "late=q"]), &json!(memory == "1M"))
        );
        assert_near(&theta(&fit), &[0.0, 2.0, 0.0, 1.0], 1e-4);
    }
    let rows: String = (0..60_000)
        .map(|i| format!("{},{i}\n", if i < 2000 { "unknown".into() } else { i.to_string() }))
        .collect();
    scratch
        .write("d.csv", format!("x,y\n{rows}"))
        .refuses("fit d.csv", &["column x", "\"unknown\""]);
}

#[test]
fn labels_stay_text_in_a_spreadsheet() {
    let scratch = Scratch::new();
    scratch
        .write("d.csv", "x,y\n0,=a()\n0,b\n0,=a()\n1,b\n1,b\n1,=a()\n")
        .run("fit d.csv -o m.json");
    let csv = scratch.write("new.csv", "x\n0\nNA\n").run("predict m.json new.csv");
    assert!(
        csv.starts_with("prediction,probability_=a(),probability_b\n'=a(),0.66")
            && csv.ends_with("\n,,\n"),
        "{csv}"
    );
    scratch.write("new.csv", "x,y\n0,c\n").refuses("score m.json new.csv", &["\"c\"", "classes"]);
}

/// The fixtures hold the same rows, and `tests/fixtures/make_parquet.py` writes them.
#[test]
#[cfg(feature = "parquet")]
fn parquet_gives_the_fit_of_the_same_table_as_text() {
    let (scratch, file) = (Scratch::new(), include_bytes!("../fixtures/types.parquet"));
    scratch.write("d.csv", include_str!("../fixtures/types.csv")).write("d.parquet", file);
    for options in ["", "--missing mean --categorical small --l2 0.1"] {
        let text = scratch.json(&format!("fit d.csv {options} -o m.json"));
        let typed = scratch.json(&format!("fit d.parquet --ignore lists {options}"));
        assert_eq!((&typed["features"], &typed["rows"]), (&text["features"], &text["rows"]));
        assert_near(&theta(&typed), &theta(&text), 1e-6);
        let [typed, text] = ["d.parquet", "d.csv"]
            .map(|data| predictions(&scratch.run(&format!("predict m.json {data}"))));
        assert_near(&typed, &text, 1e-9);
    }
    scratch.refuses("fit d.parquet", &["lists", "--ignore"]);
    scratch.write("d.parquet", &file[..file.len() - 9]).refuses("fit d.parquet", &["cut short"]);
}

#[test]
#[cfg(feature = "parquet")]
fn parquet_durations_are_days_and_dictionaries_are_categories() {
    let scratch = Scratch::new();
    scratch.write("d.parquet", include_bytes!("../fixtures/noted.parquet"));
    for unit in ["s", "ms", "us", "ns"] {
        let fit = scratch.json(&format!("fit d.parquet --features {unit}"));
        assert_near(&theta(&fit), &[0.0, 1.0], 1e-12);
    }
    let fit = scratch
        .json("fit d.parquet --features code,single,money --categorical single,money --l2 1");
    let levels =
        ["code=1", "code=2", "code=7", "single=0.1", "single=0.2", "money=1.00", "money=2.50"];
    assert_eq!(fit["features"], json!(levels));
    scratch.write("d.csv", "s,y\n5 min,5\n9 min,9\n").run("fit d.csv -o m.json");
    scratch.refuses("predict m.json d.parquet", &["\"min\""]);
}

#[test]
fn a_column_that_starts_with_many_words_for_gaps_takes_the_kind_of_what_follows() {
    let scratch = Scratch::new();
    let table = |gap: &str, early: usize, cell: &dyn Fn(usize) -> String| {
        let late = (0..2000).map(|row| format!("{},{}\n", cell(row % 5), 3 + 2 * (row % 5)));
        scratch.write(
            "d.csv",
            format!("x,y\n{}{}", format!("{gap},1\n").repeat(early), String::from_iter(late)),
        )
    };
    // The longest runs over several chunks, and past the memory budget.
    for (gap, early) in [("-", 999), ("-", 1000), ("None", 2500), ("missing", 150_000)] {
        let fit = table(gap, early, &|k| format!("{k}.5")).json("fit d.csv --memory 1M -o m.json");
        assert_eq!(fit["rows"], 2000);
        assert_near(&theta(&fit), &[2.0, 2.0], 1e-9);
        let found = predictions(&scratch.run("predict m.json d.csv"));
        assert_near(&found[early - 1..=early], &[-1.0, 3.0], 1e-9);
        assert_near(&theta(&scratch.json("fit d.csv --target x")), &[-1.0, 0.5], 1e-9);
        assert_eq!(scratch.json("fit d.csv --features x --offset x --missing mean")["rows"], 2000);

        let fit = table(gap, early, &|k| format!("1970-01-0{}", k + 1)).json("fit d.csv");
        assert_near(&theta(&fit), &[3.0, 2.0], 1e-9);
        let fit = table(gap, early, &|_| "paved".into()).json("fit d.csv");
        assert_near(&theta(&fit), &[1.0, 6.0], 1e-9);
    }
    table("unknown", 2500, &|k| format!("{k}.5")).refuses("fit d.csv", &["x", "\"unknown\""]);
}

#[test]
fn what_a_cell_leaves_in_doubt_is_refused_with_a_remedy_that_applies() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "d,y\n12/30/29,1\n12/31/29,2\n01/01/30,3\n");
    scratch.refuses("fit d.csv", &["line 4", "01/01/30", "four digits"]);
    scratch.write("d.csv", "x;y\n1,5;1,5\n2,5;2,5\n4,5;4,5\n").run("fit d.csv -o m.json");
    scratch.write("new.csv", "x,id\n1.234,a\n2.125,b\n");
    scratch.refuses("predict m.json new.csv", &["1.234", "--decimal"]);
    scratch.run("fit d.csv --combine x^0.5 -o m.json");
    scratch.write("new.csv", "x\n4\n-1\n");
    scratch.refuses("predict m.json new.csv", &["row 2", "x = -1", "x^0.5"]);
    scratch.write("d.csv", COLOURS).refuses("fit d.csv --penalize-scaled", &["--l2"]);
    assert!(!scratch.exits(2, "fit d.csv --weights colour").1.contains("--categorical"));
}

#[test]
fn what_a_column_shows_only_late_is_checked_and_kept() {
    let scratch = Scratch::new();
    let rows = |count, row: &dyn Fn(usize) -> String| String::from_iter((0..count).map(row));
    let (whole, grouped) = (rows(1100, &|k| format!("{k}\t{k}\n")), "1.100\t1100\n");
    scratch.write("d.tsv", format!("v\ty\n{whole}{grouped}1.234,5\t1234,5\n"));
    scratch.refuses("fit d.tsv", &["1.100", "1.234,5", "--decimal"]);
    assert_near(&theta(&scratch.json("fit d.tsv --decimal comma")), &[0.0, 1.0], 1e-9);
    scratch.write("d.tsv", format!("v\ty\n{whole}1,5\t1,5\n")).run("fit d.tsv -o m.json");
    let found = scratch.write("new.tsv", format!("v\ty\n{grouped}")).run("predict m.json new.tsv");
    assert_near(&predictions(&found), &[1100.0], 1e-9);

    for order in [|day| format!("{day:02}/01/1970"), |day| format!("01/{day:02}/1970")] {
        let days = rows(1400, &|k| format!("{},{}\n", order(1 + k / 100), k / 100));
        scratch.write("d.csv", format!("t,y\n{days}")).run("fit d.csv -o m.json");
        assert_near(&predictions(&scratch.run("predict m.json d.csv"))[100..101], &[1.0], 1e-9);
    }
    scratch.write("d.csv", "t,y\n2024-01-01 10:00,1\n12:00,3\n2024-01-01 13:00,4\n");
    scratch.refuses("fit d.csv", &["12:00", "no date"]);
}

#[test]
fn lines_that_are_no_rows_change_neither_a_fit_nor_its_predictions() {
    let scratch = Scratch::new();
    let fit = scratch.write("d.csv", COLOURS).json("fit d.csv -o m.json");
    let (expected, found) = (theta(&fit), scratch.run("predict m.json d.csv"));
    for text in [
        COLOURS.replace("blue,0", "colour,x,y\nblue,0"),
        COLOURS.replace("blue,0", "\u{feff}colour,x,y\r\nblue,0"),
        COLOURS.replace("y\n", "y\n------+-+-\n"),
        COLOURS.replace("blue,0", "# a note\nblue,0"),
        format!("{COLOURS}(6 rows affected)\n"),
    ] {
        assert_near(&theta(&scratch.write("d.csv", &text).json("fit d.csv")), &expected, 1e-12);
        assert_eq!(scratch.run("predict m.json d.csv"), found, "{text}");
    }
    scratch.write("d.csv", "at,x,y\n\"1 Main St\nSalem, MA, 1970\",1,2\nb,2,4\nc,3,6\n");
    assert_near(&theta(&scratch.json("fit d.csv --ignore at")), &[0.0, 2.0], 1e-12);
    scratch.write("d.csv", "at,x,y\n\"a,1,2\nb,2,4\nc\",3,6\nd,4,8\ne,5,9\n");
    scratch.refuses("fit d.csv --ignore at", &["line 2", "quote"]);
    scratch.write("d.csv", "0,1,2\n5,1,13\n2,7,25\n9,4,30\n3,3,15\n");
    scratch.refuses("fit d.csv", &["--header"]);
}

#[test]
fn a_model_settles_what_a_file_to_predict_leaves_open() {
    let scratch = Scratch::new();
    scratch
        .write(
            "d.csv",
            "x;when;y\n1.000,5;13/01/1970;1012,5\n2.000;01/01/1970;2000\n3,5;01/02/1970;34,5\n",
        )
        .run("fit d.csv -o m.json");
    for (cells, expected) in [("2.000;02/01/1970", 2001.0), ("2.5;01/13/1970", 14.5)] {
        let csv =
            scratch.write("new.csv", format!("x;when\n{cells}\n")).run("predict m.json new.csv");
        assert_near(&predictions(&csv), &[expected], 1e-9);
    }
}

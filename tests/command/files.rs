//! The layouts of text and NPY files, and their faults.

use std::io::Write;

use serde_json::json;

use crate::support::*;

const PLAIN: &str = "a,b,y\n0.5,1,1\n1.5,0,4\n2.5,3,3\n4,2,7\n";
const PLAIN_THETA: [f64; 3] = [1.0, 2.0, -1.0];

#[test]
fn csv_as_it_is_saved_or_typed() {
    let body = &PLAIN[6..];
    let texts = [
        PLAIN.to_owned(),
        body.to_owned(),
        format!("\u{feff}{PLAIN}"),
        format!("\u{feff}{body}"),
        PLAIN.trim_end().to_owned(),
        PLAIN.replace('\n', "\r\n"),
        PLAIN.replace('\n', "\r"),
        PLAIN.replace('\n', ",\n"),
        PLAIN.replace('\n', "\n\n,,\n"),
        PLAIN.replace(',', " , "),
        PLAIN.replace(',', ";"),
        PLAIN.replace(',', "\t"),
        PLAIN.replace("0.5", "\"5e-1\"").replace("a,", "\"a, in\nmetres\","),
        PLAIN.replace(',', "   "),
        PLAIN.replace(',', " ").replace('.', ","),
        PLAIN.replace(',', ";").replace('.', ","),
        body.replace(',', ";").replace('.', ","),
        PLAIN.replace(',', "\t").replace('.', ","),
        PLAIN.replace(',', "\", \"").replace('\n', "\"\n\"").replacen('a', "\"a", 1) + "\"",
        format!("Sales in March\n{PLAIN}"),
        format!("Sales, March,\n,,\n{PLAIN},,\nTotal,6,15\n"),
        format!("Sales in March\n\n{body}"),
        format!("Exported,2024-03-01\nRows,4\n\n{PLAIN}"),
        format!("{PLAIN}Total,6,15\nAverage,1.5,3.75\nSource: the shop,,\n"),
        format!("{PLAIN},,\n8.5,6,15\n"),
        format!("{PLAIN}\n(4 rows affected)\n"),
        format!("{}{PLAIN}", "# a note, on the data\n".repeat(200)),
        ",0,1,2\n0,0.5,1,1\n1,1.5,0,4\n2,2.5,3,3\n3,4,2,7\n".to_owned(),
        format!("inputs,,output\n{PLAIN}"),
        format!("sep=;\n{}", PLAIN.replace(',', ";")),
        format!("# {}", PLAIN.replace(',', " ")),
        format!("```csv\n{PLAIN}```\n"),
        "a b y\nr1 0.5 1 1\nr2 1.5 0 4\nr3 2.5 3 3\nr4 4 2 7\n".to_owned(),
        "a,b,y\n$0.50,1 kg,1\n$1.50,0 kg,4\n$2.50,3 kg,3\n$4,2,7\n".to_owned(),
        ",a,b,y\n0,0.5,1,1\n1,1.5,0,4\n2,2.5,3,3\n3,4,2,7\n".to_owned(),
    ];
    let utf16 = format!("\u{feff}{PLAIN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    // Two members, as joining packed files gives.
    let gzip = [&PLAIN[..9], &PLAIN[9..]].map(|part| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(part.as_bytes()).and_then(|()| packed.finish()).unwrap()
    });
    let zstd = zstd::encode_all(PLAIN.as_bytes(), 1).unwrap();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, gzip.concat(), zstd]) {
        let fit = Scratch::new().write("d.csv", &bytes).json("fit d.csv");
        assert_eq!(fit["rows"], 4, "{}", String::from_utf8_lossy(&bytes));
        assert_near(&theta(&fit), &PLAIN_THETA, 1e-13);
    }
}

#[test]
fn a_long_csv_keeps_its_order_and_its_line_numbers() {
    let row = |i: usize| {
        format!("{i}.0000000000,{}\n{}", 2 * i + 1, if i.is_multiple_of(1000) { "\n" } else { "" })
    };
    let (text, scratch) = ((0..150_000).map(row).collect::<String>(), Scratch::new());
    scratch.write("d.csv", &text).run("fit d.csv -o m.json");
    let predictions = scratch.run("predict m.json d.csv");
    let predictions: Vec<f64> =
        predictions.lines().skip(1).map(|line| line.parse().unwrap()).collect();
    assert_near(&predictions, &(0..150_000).map(|i| f64::from(2 * i + 1)).collect::<Vec<_>>(), 0.1);
    scratch
        .write("d.csv", text.replace("\n140001.0", "\n14oo01.0"))
        .refuses("fit d.csv", &["line 140143, column c1", "14oo01"]);
}

#[test]
fn csv_faults_name_the_line_the_column_and_the_value() {
    let cases: &[(&[u8], &[&str])] = &[
        (b"1,x2,3\n4,5,6\n", &["--no-header"]),
        (b"x,y\n1,2\n2,3\n3,\"5\n4,6\n", &["line 4", "quote"]),
        (b"x,y\n1,2\n\"2,3\n3,5\n4\",6\n5,7\n6,8\n", &["line 3", "quote"]),
        (b"", &["empty"]),
        (b"x,y\n", &["no rows"]),
        (b"y\n1\n2\n", &["no column besides"]),
        (b"x,y\n1,2\n3O,4\n", &["line 3, column x", "3O"]),
        (b"c,x,y\na,3O,2\nb,3,4\na,5,1\n", &["line 2, column x", "3O", "--categorical"]),
        (b"x,y\nkg,m\n1,2\n3,4\n5,7\n", &["line 2, column x", "units"]),
        (b"x,y\n1,2\n1e999,4\n", &["line 3, column x", "1e999"]),
        (b"x,y\n1,2\n3\n", &["line 3 has 1 cells"]),
        (b"x,y\n1,2\n3,4,5\n", &["line 3 has 3 cells"]),
        (b"x,y\n1,5,2\n2,5,3\n2,5,7\n", &["line 2 has 3 cells"]),
        (b"0,1\n50.5,48.1\n47.2,52.9\n53.1,50.2\n", &["--header"]),
        (b"x,y\n<1,1\n<1,1\n<1,2\n<1,2\n1.5,4\n2.5,5\n3.5,7\n", &["line 2, column x", "<1"]),
        (b"Sales, north\nx,y\n1,3\n2,5\n3,8\n", &["line 2", "--skip"]),
        (b"x,y\n5%,1\n0.05,2\n7%,4\n", &["line 3, column x", "\"%\""]),
        (b"x,x,y\n1,2,3\n", &["more than one column", "\"x\""]),
        (b"0.5,oops,2\n1.5,2,3\n", &["--no-header"]),
        (b"name,2019,2020,2021\na,5,6,7\nb,1,2,4\n", &["--header"]),
        (b"x,y\na,2\n\xE9,3\na,4\n", &["line 3", "UTF-8", "--encoding"]),
        (b"x;y\n1.234;2\n2.500;3\n", &["line 2, column x", "1.234", "--decimal"]),
        (b"x,y\n\"1,234\",2\n7,3\n", &["line 2, column x", "1,234", "--decimal"]),
        (b"x;y\n1,5;2\n2,5;2\n2.5;3\n", &["line 4, column x", "2.5", "--decimal"]),
        (b"x,y\n01/02/2024,2\n03/02/2024,3\n", &["column x", "01/02/2024", "--dates"]),
        (b"x,y\n13/02/2024,2\n02/14/2024,3\n", &["line 3, column x", "one order"]),
        (b"x,y\n$5,2\n$6,2\n\xE2\x82\xAC7,3\n", &["line 4, column x", "\"$\""]),
        (b"x,y\nNA,1\n2,\n", &["every row has a gap", "1 in x"]),
        (b"PK\x03\x04....", &["spreadsheet"]),
        (b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xab", &["cut short"]),
    ];
    for &(content, words) in cases {
        Scratch::new().write("d.csv", content).refuses("fit d.csv", &[&["d.csv"], words].concat());
    }
    Scratch::new().refuses("fit missing.csv", &["missing.csv", "cannot be read"]);
}

#[test]
fn a_header_of_numbers_can_be_declared() {
    let scratch = Scratch::new();
    scratch
        .write("d.csv", "0,1,2\n0.5,1.5,1\n1.5,0.5,4\n2.5,3,3\n")
        .refuses("fit d.csv", &["--header"]);
    assert_eq!(scratch.json("fit d.csv --header")["features"], json!(["0", "1"]));
    assert_eq!(scratch.json("fit d.csv --no-header")["rows"], 4);
}

#[test]
fn classes_are_sorted_as_numbers_or_as_text() {
    for (low, high, classes) in [
        ("-1", "+1", ["-1", "1"]),
        ("9", "10.0", ["9", "10"]),
        ("no", "yes", ["no", "yes"]),
        ("1a", "1b", ["1a", "1b"]),
        ("0", "a", ["0", "a"]),
    ] {
        let rows =
            [(0, high), (0, low), (0, low), (0, low), (1, high), (1, high), (1, high), (1, low)];
        let text: String = rows.iter().map(|(x, y)| format!("{x},{y}\n")).collect();
        let scratch = Scratch::new();
        let fit = scratch.write("d.csv", text).json("fit d.csv -o m.json");
        assert_eq!(
            (&fit["loss"], &fit["classes"], &fit["rows"]),
            (&json!("logistic"), &json!(classes), &json!(8))
        );
        assert_near(&theta(&fit), &[-3f64.ln(), 9f64.ln()], 1e-13);
        assert_eq!(scratch.json("score m.json d.csv")["accuracy"], 0.75);
    }
}

#[test]
fn columns_can_be_chosen() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "id,y,b,a\nr1,1,1,0.5\nr2,4,0,1.5\nr3,3,3,2.5\nr4,7,2,4\n");
    assert_near(&theta(&scratch.json("fit d.csv --target y --features a,b")), &PLAIN_THETA, 1e-13);
    assert_eq!(scratch.json("fit d.csv --target y --ignore id")["features"], json!(["b", "a"]));
    assert_has(&scratch.exits(0, "fit d.csv --target Y").1, &["nearly every row", "id"]);
    scratch.refuses("fit d.csv --target price", &["price", "id, y, b, a"]);
    scratch.refuses("fit d.csv --features a,b", &["a is both"]);
}

#[test]
fn npy_of_every_type_order_and_byte_order() {
    let rows = [[1u8, 1, 2], [2, 0, 5], [3, 3, 4], [5, 2, 9]];
    type Encode = fn(u8) -> Vec<u8>;
    let types: [(&str, Encode); 11] = [
        ("f2", |v| half::f16::from(v).to_le_bytes().into()),
        ("f4", |v| f32::from(v).to_le_bytes().into()),
        ("f8", |v| f64::from(v).to_le_bytes().into()),
        ("i1", |v| vec![v]),
        ("u1", |v| vec![v]),
        ("i2", |v| vec![v, 0]),
        ("u2", |v| vec![v, 0]),
        ("i4", |v| vec![v, 0, 0, 0]),
        ("u4", |v| vec![v, 0, 0, 0]),
        ("i8", |v| i64::from(v).to_le_bytes().into()),
        ("u8", |v| u64::from(v).to_le_bytes().into()),
    ];
    for (code, encode) in types {
        for (endian, fortran) in [('<', false), ('<', true), ('>', false), ('>', true)] {
            let value = |k: usize| if fortran { rows[k % 4][k / 4] } else { rows[k / 3][k % 3] };
            let ordered = |bytes: Vec<u8>| {
                if endian == '>' { bytes.into_iter().rev().collect() } else { bytes }
            };
            let values: Vec<u8> = (0..12).map(value).map(encode).flat_map(ordered).collect();
            let file = npy(&format!("{endian}{code}"), fortran, "(4, 3)", &values);
            assert_near(
                &theta(&Scratch::new().write("d.npy", file).json("fit d.npy")),
                &PLAIN_THETA,
                1e-13,
            );
        }
    }
}

#[test]
fn npy_targets_in_a_file_or_in_the_middle() {
    let scratch = Scratch::new();
    scratch
        .write("x.npy", npy("|i1", false, "(4,)", &[255, 255, 1, 1]))
        .write("y.npy", npy("|b1", false, "(4, 1)", &[0, 1, 1, 1]));
    assert_near(
        &theta(&scratch.json("fit x.npy --target y.npy --loss squared -o m.json")),
        &[0.75, 0.25],
        1e-14,
    );
    assert_eq!(scratch.json("score m.json x.npy --target y.npy")["mae"], 0.25);
    scratch.write("d.npy", npy("|u1", false, "(4, 3)", &[1, 2, 1, 2, 5, 0, 3, 4, 3, 5, 9, 2]));
    assert_near(&theta(&scratch.json("fit d.npy --target c2")), &PLAIN_THETA, 1e-13);
    scratch
        .write("y.npy", npy("|u1", false, "(3,)", &[1, 2, 3]))
        .refuses("fit x.npy --target y.npy", &["4 rows", "has 3"]);
}

#[test]
fn npy_faults() {
    let nan: Vec<u8> =
        [1.0, 2.0, f32::NAN, 3.0].iter().flat_map(|value| value.to_le_bytes()).collect();
    let cases: [(Vec<u8>, &[&str]); 7] = [
        (npy("<f4", false, "(2, 2)", &nan), &["row 2, column c1", "NaN"]),
        (npy("<f4", false, "(2, 2)", &nan[..15]), &["cut short"]),
        (npy("<f4", false, "(2, 2)", &nan)[..40].to_vec(), &["header"]),
        (npy("<f4", false, "(4611686018427387905, 4)", &nan), &["cut short"]),
        (npy("<f4", false, "(0, 2)", &[]), &["empty"]),
        (npy("<f4", false, "(1, 2, 2)", &nan), &["[1, 2, 2]", "reshape"]),
        (npy("<c8", false, "(1, 2)", &nan), &["<c8", "astype"]),
    ];
    for (content, words) in cases {
        Scratch::new().write("d.npy", content).refuses("fit d.npy", words);
    }
}

#[test]
fn options_settle_what_is_ambiguous() {
    let cases: [(&[u8], &str, f64); 7] = [
        (b"x;y\n1.000;2\n2.000;4\n4.000;8\n", "--decimal point", 2.0),
        (b"x;y\n1.000;2\n2.000;4\n4.000;8\n", "--decimal comma", 0.002),
        (b"x,y\n01/01/2023,0\n01/02/2023,62\n01/03/2023,118\n", "--dates day-first", 2.0),
        (b"x,y\n01/01/2023,0\n01/02/2023,3\n01/03/2023,6\n", "--dates month-first", 3.0),
        (b"gr\xF6\xDFe,y\n1,2\n2,4\n4,8\n", "--encoding windows-1252", 2.0),
        (b"x:y\n1:2\n2:4\n4:8\n", "--delimiter :", 2.0),
        (b"7,7\nx,y\n1,2\n2,4\n4,8\n", "--skip 1", 2.0),
    ];
    for (content, options, slope) in cases {
        let fit = Scratch::new().write("d.csv", content).json(&format!("fit d.csv {options}"));
        assert_near(&theta(&fit)[1..], &[slope], 1e-12);
    }
}

#[test]
fn standard_input_takes_any_format() {
    let array = npy("|u1", false, "(4, 3)", &[1, 1, 2, 2, 0, 5, 3, 3, 4, 5, 2, 9]);
    for bytes in [PLAIN.as_bytes().to_vec(), zstd::encode_all(&array[..], 1).unwrap(), array] {
        let scratch = Scratch::new();
        let input = std::fs::File::open(scratch.write("d", bytes).path("d")).unwrap();
        let output = scratch.command("fit - --json").stdin(input).output().unwrap();
        assert_near(&theta(&serde_json::from_slice(&output.stdout).unwrap()), &PLAIN_THETA, 1e-13);
    }
}

#[test]
fn quoted_line_ends_may_lie_anywhere_in_a_long_file() {
    let note = |i: usize| format!("\"{}\"\"{i}\"", "some words,\r\n".repeat(i % 40));
    let text: String = (0..30_000).map(|i| format!("{i},{},{}\r\n", note(i), 3 * i)).collect();
    let scratch = Scratch::new();
    let fit = scratch.write("d.csv", format!("x,note,y\r\n{text}")).json("fit d.csv");
    assert_eq!((&fit["rows"], &fit["features"]), (&json!(30_000), &json!(["x"])));
    assert_near(&theta(&fit), &[0.0, 3.0], 1e-6);
    let line = format!("line {}, column x", 2 + text.matches('\n').count());
    scratch
        .write("d.csv", format!("x,note,y\r\n{text}oops,a,1\r\n"))
        .refuses("fit d.csv", &[&line]);
}

#[test]
fn limits_on_lines_and_unpacked_size() {
    let scratch = Scratch::new();
    let pack = |line: &str, megabytes: usize| {
        let frame = zstd::encode_all(line.repeat((1 << 20) / line.len()).as_bytes(), 1).unwrap();
        [
            zstd::encode_all(PLAIN.repeat(2).replace("\na,b,y", "").as_bytes(), 1).unwrap(),
            frame.repeat(megabytes),
        ]
        .concat()
    };
    scratch.write("d.zst", pack("1", 100)).refuses("fit d.zst", &["line 10", "64 MiB"]);
    scratch
        .write("d.zst", pack(&format!("{:16383}\n", ""), 400))
        .refuses("fit d.zst", &["500 times", "unpack it"]);
}

//! HTML reports.

use crate::support::*;

fn assert_sound(page: &str) {
    assert!(page.len() < 1_000_000, "{} bytes", page.len());
    for forbidden in ["NaN", "inf ", "<script", "<img", "http"] {
        assert!(!page.contains(forbidden), "{forbidden}");
    }
}

#[test]
fn names_stay_text() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "<img src=a>,</text><script>,</title>\n0,1,<img>\n1,0,\"\"\"<script>\"\n2,2,<img>\n1,3,\"\"\"<script>\"\n3,1,\"\"\"<script>\"\n");
    scratch.run("fit d.csv --report r.html");
    assert_sound(&scratch.read("r.html"));
    assert_has(&scratch.read("r.html"), &["&lt;img src=a&gt;", "The decision boundary"]);
}

#[test]
fn each_fit_gets_its_plots_within_the_size_limit() {
    let rates: Vec<String> = (1..=256).map(|k| (f64::from(k) * 0.01).to_string()).collect();
    let race = format!("200x2 --solver batch --epochs 3000 --learning-rate {}", rates.join(","));
    let cases: [(&str, &[&str]); 5] = [
        (
            "300000x1 --degree 3",
            &[
                "reached the optimum",
                "J by iteration",
                "J before scaling",
                "J after scaling",
                "The fitted curve",
                "Residuals",
                "Coefficients",
            ],
        ),
        (&race, &["J by epoch", "The raced learning rates", "The fitted surface", "did best"]),
        (
            "5000x2 --loss logistic --degree 6 --solver sgd --epochs 3 --validation 0.2",
            &["held-out", "The decision boundary"],
        ),
        ("30x20000 --l2 1", &["the largest 20 of 20000"]),
        ("1x1", &["constant columns"]),
    ];
    for (arguments, words) in cases {
        let scratch = Scratch::new();
        scratch.run(&format!("fit --report r.html --synthetic {arguments}"));
        assert_sound(&scratch.read("r.html"));
        assert_has(&scratch.read("r.html"), words);
    }
}

#[test]
fn a_diverged_fit_is_reported_as_such() {
    let scratch = Scratch::new();
    scratch.exits(1, "fit --synthetic 100x2 --solver batch --learning-rate 1e200 --report r.html");
    assert_sound(&scratch.read("r.html"));
    assert_has(&scratch.read("r.html"), &["Do not rely on this model", "diverged"]);
}

#[test]
fn the_benchmark_has_a_page() {
    let scratch = Scratch::new();
    scratch.run("bench --device cpu --size 1000x4 --report r.html");
    assert_sound(&scratch.read("r.html"));
    assert_has(&scratch.read("r.html"), &["<svg", "cpu, 4 columns"]);
    assert_eq!(
        scratch.json("bench --device cpu --size 1000x4 --batch-size 32")["results"][0]["batch_size"],
        32
    );
}

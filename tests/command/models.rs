//! Every loss, weights, offsets, tuning and standard errors, through the command.

use serde_json::{Value, json};

use crate::support::*;

fn with_table() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("d.csv", include_str!("../fixtures/models.csv"));
    scratch
}

/// Every number in `value`, however deep.
fn numbers(value: &Value) -> Vec<f64> {
    value
        .as_array()
        .map_or_else(|| vec![value.as_f64().unwrap()], |all| all.iter().flat_map(numbers).collect())
}

/// The answers come from `fixtures/make_answers.py`.
fn gives_the_stored_answers(device: &str) {
    let (scratch, answers) = (
        with_table(),
        serde_json::from_str::<Vec<Value>>(include_str!("../fixtures/answers.json")).unwrap(),
    );
    for answer in answers {
        let flags = answer["flags"].as_str().unwrap();
        let fit = scratch.json(&format!(
            "fit d.csv --features a,b,c,d,e --metrics -o m.json --device {device} --target {flags}"
        ));
        let coefficients = numbers(&fit["coefficients"]);
        let theta: Vec<f64> = numbers(&fit["intercept"])
            .into_iter()
            .zip(coefficients.chunks(5))
            .flat_map(|(intercept, rest)| [&[intercept], rest].concat())
            .collect();
        let mut pairs = vec![(theta, &answer["theta"], 1e-6)];
        for key in ["standard_errors", "p_values", "confidence_intervals"] {
            pairs.extend(answer.get(key).map(|expected| (numbers(&fit[key]), expected, 0.0)));
        }
        if let Some(metrics) = answer["metrics"].as_object() {
            let score = scratch.json("score m.json d.csv");
            pairs.extend(metrics.iter().flat_map(|(key, expected)| {
                [&fit["metrics"], &score].map(|ours| (numbers(&ours[key]), expected, 0.0))
            }));
        }
        for (found, expected, slack) in pairs {
            let expected = numbers(expected);
            let is_near = |(found, expected): (&f64, &f64)| {
                (found - expected).abs() <= 1e-8 * expected.abs() + slack
                    && (*found == 0.0) == (*expected == 0.0)
            };
            assert!(
                found.len() == expected.len() && found.iter().zip(&expected).all(is_near),
                "{flags}: {found:?} is not {}'s {expected:?}",
                answer["by"]
            );
        }
    }
}

#[test]
fn the_cpu_gives_the_stored_answers() {
    gives_the_stored_answers("cpu");
}

#[test]
#[ignore = "needs a GPU adapter"]
fn the_gpu_gives_the_stored_answers() {
    gives_the_stored_answers("gpu");
}

#[test]
fn text_classes_get_softmax_and_whole_numbers_a_hint() {
    let scratch = Scratch::new();
    scratch
        .write("d.csv", "x,y\n0,a\n0,a\n0,=b\n0,c\n1,a\n1,=b\n1,=b\n1,c\n")
        .write("new.csv", "x,note\n1,\n,gap\n");
    let fit = scratch.json("fit d.csv -o m.json");
    assert_eq!((&fit["loss"], &fit["classes"]), (&json!("softmax"), &json!(["=b", "a", "c"])));
    let lines: Vec<String> =
        scratch.run("predict m.json new.csv").lines().map(String::from).collect();
    assert_eq!(
        (&*lines[0], &*lines[2]),
        ("prediction,probability_=b,probability_a,probability_c", ",,,")
    );
    let (class, chances) = lines[1].split_once(',').unwrap();
    assert_eq!(class, "'=b");
    assert_near(
        &chances.split(',').map(|chance| chance.parse().unwrap()).collect::<Vec<_>>(),
        &[0.5, 0.25, 0.25],
        1e-12,
    );
    assert_eq!(
        scratch.json("score m.json d.csv")["confusion"],
        json!([[2.0, 1.0, 0.0], [1.0, 2.0, 0.0], [1.0, 1.0, 0.0]])
    );
    scratch.refuses("fit d.csv --loss poisson", &["poisson", "classes"]);
    scratch
        .write("d.csv", "x,y\n0,yes\n1,no\n2,Yes\n3,no\n")
        .refuses("fit d.csv", &["\"Yes\"", "--categorical"]);
    assert_has(
        &with_table().exits(0, "fit d.csv --features a,b --target kind").1,
        &["3 whole numbers", "--loss softmax"],
    );
}

#[test]
fn weights_and_offsets_are_columns() {
    let scratch = Scratch::new();
    // The first level, the gap and the last row all have no weight.
    scratch
        .write("d.csv", "g,n,t,w\na,9,0,0\nb,2,0,1\nb,4,0,3\n,1,0,0\nc,10,1,2\nc,,1,1\nc,-5,0,0\n");
    let fit = scratch.json("fit d.csv --loss poisson --weights w --offset t -o m.json");
    assert_eq!((&fit["rows"], &fit["features"]), (&json!(3), &json!(["g=c"])));
    assert_near(&theta(&fit), &[3.5f64.ln(), (10.0f64 / 3.5).ln() - 1.0], 1e-12);
    assert_has(fit["warnings"][0].as_str().unwrap(), &["1 of 7 rows", "1 in n"]);
    let predictions = scratch.write("new.csv", "t,g\n1,c\n0,b\n").run("predict m.json new.csv");
    assert_near(
        &predictions.lines().skip(1).map(|line| line.parse().unwrap()).collect::<Vec<_>>(),
        &[10.0, 3.5],
        1e-11,
    );
    scratch.write("new.csv", "g\nc\n").refuses("predict m.json new.csv", &["no column \"t\""]);
    // Rows keep the file's numbers, whatever was left out before them.
    scratch
        .write("d.csv", "x,w,y\n1,0,1\n,1,1\n2,1,3\n3,1,-1\n")
        .refuses("fit d.csv --weights w --loss poisson", &["row 4", "-1"]);
    scratch
        .write("d.csv", "x,w,y\n,1,1\n2,1,3\n3,-1,1\n")
        .refuses("fit d.csv --weights w", &["row 3", "weight -1"]);
    scratch.refuses("fit d.csv --weights y --target y", &["both the target and the weights"]);
}

#[test]
fn tuning_is_listed_and_plotted() {
    let scratch = with_table();
    for (flags, count) in [
        ("yes --l1 auto", 16),
        ("kind --loss softmax --l2 0,0.1 --l1 0,0.01,0.1 --cv 3", 6),
        ("count --loss poisson --l2 auto --validation 0.25", 16),
    ] {
        let fit =
            scratch.json(&format!("fit d.csv --features a,b,c --report r.html --target {flags}"));
        let candidates = fit["candidates"].as_array().unwrap();
        let best = candidates
            .iter()
            .min_by(|a, b| a["score"].as_f64().partial_cmp(&b["score"].as_f64()).unwrap())
            .unwrap();
        assert_eq!(
            (candidates.len(), &fit["l1"], &fit["l2"], &fit["rows"]),
            (count, &best["l1"], &best["l2"], &json!(240))
        );
        assert_has(&scratch.read("r.html"), &["The validation curve", "The coefficient path"]);
    }
}

#[test]
fn every_loss_is_generated_fitted_and_reported() {
    let scratch = Scratch::new();
    for (loss, metric) in [
        ("softmax", "log loss"),
        ("poisson", "deviance"),
        ("gamma", "deviance"),
        ("tweedie", "deviance"),
        ("huber", "MAE"),
        ("squared-hinge", "AUC"),
    ] {
        for width in [1, 2] {
            let truth = scratch.json(&format!("generate 20000x{width} --loss {loss} -o d.npy"));
            assert_has(
                &scratch.run(&format!("fit d.npy --loss {loss} --report r.html")),
                &["converged", metric],
            );
            assert_has(
                &scratch.read("r.html"),
                &[
                    metric,
                    "Residuals",
                    ["The fitted curve", "two classes", "equal predicted"]
                        [(width - 1) * (1 + usize::from(!loss.starts_with('s')))],
                ],
            );
            if loss != "squared-hinge" {
                let fit = scratch.json(&format!("fit --synthetic 20000x{width} --loss {loss}"));
                assert_near(&numbers(&fit["coefficients"]), &numbers(&truth["coefficients"]), 0.08);
            }
        }
    }
}

#[test]
fn standard_errors_leave_out_what_the_data_does_not_determine() {
    let scratch = Scratch::new();
    scratch.write(
        "d.csv",
        "a,twice,b,one,y\n1,2,0,1,1\n2,4,1,1,3\n3,6,0,1,2\n4,8,1,1,7\n5,10,0,1,4\n",
    );
    let (all, few) = (
        scratch.json("fit d.csv --standard-errors"),
        scratch.json("fit d.csv --standard-errors --features a,b"),
    );
    let errors = &all["standard_errors"];
    assert!(errors[1].is_null() && errors[2].is_null() && errors[4].is_null());
    assert_near(&numbers(&errors[3]), &numbers(&few["standard_errors"][2]), 1e-10);
    assert_has(
        &scratch.run("fit d.csv --standard-errors --features a --degree 2 --report r.html"),
        &["p-value", "a^2"],
    );
    assert_has(&scratch.read("r.html"), &["95% interval"]);
    assert_has(
        &scratch.exits(0, "fit d.csv --standard-errors --features a --degree 4").1,
        &["no standard errors"],
    );
}

#[test]
fn a_feature_may_be_the_offset_and_the_weights_too() {
    let scratch = Scratch::new();
    scratch.write("d.csv", "a,t,y\n1,1,5\n0,2,7\n3,,0\n2,4,15\n5,3,15\n");
    let fit = scratch.json("fit d.csv --features a,t --offset t --weights t -o m.json");
    assert_near(&theta(&fit), &[1.0, 1.0, 2.0], 1e-9);
    assert_near(&[scratch.json("score m.json d.csv")["rmse"].as_f64().unwrap()], &[0.0], 1e-9);
}

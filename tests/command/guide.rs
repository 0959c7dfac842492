//! The guide's commands run, and print what it says they do.

use crate::support::*;

/// In a `console` block, `$` starts a command. Each line up to the next must appear in its output,
/// spacing apart. A command must succeed unless an error is shown.
#[test]
fn the_guide_is_true() {
    let scratch = Scratch::new();
    scratch.write("houses.csv", include_str!("../../docs/houses.csv"));
    scratch
        .write("fan.fll", include_str!("../../docs/fan.fll"))
        .write("fan.csv", include_str!("../../docs/fan.csv"));
    let squeeze = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let blocks = concat!(include_str!("../../docs/guide.md"), include_str!("../../docs/fuzzy.md"))
        .split("```console")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let mut commands = 0;
    for example in blocks.flat_map(|block| block.split("\n$ schuss ").skip(1)) {
        let (command, shown) = example.split_once('\n').unwrap_or((example, ""));
        let (stdout, stderr) =
            scratch.exits(i32::from(shown.contains("error:")), &command.replace('\'', ""));
        shown
            .lines()
            .for_each(|line| assert_has(&squeeze(&format!("{stdout}{stderr}")), &[&squeeze(line)]));
        commands += 1;
    }
    assert!(commands >= 6);
}

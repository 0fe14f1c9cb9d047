//! The commands that need no server.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value as Json;
use tempfile::TempDir;

fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_brooklet"));
    command.args(arguments).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit code, standard output and standard error.
fn piped(folder: &Path, arguments: &[&str], input: &str) -> (i32, String, String) {
    let mut child = command(folder, arguments).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn brooklet(folder: &Path, arguments: &[&str]) -> (i32, String) {
    let (code, out, error) = piped(folder, arguments, "");
    (code, out + &error)
}

fn example() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(brooklet(folder.path(), &["init"]).0, 0);
    folder
}

fn edit(path: &Path, from: &str, to: &str) {
    let text = std::fs::read_to_string(path).unwrap();
    assert!(text.contains(from), "{from}");
    std::fs::write(path, text.replace(from, to)).unwrap();
}

#[test]
fn the_examples_tests_pass_fail_and_are_updated() {
    let example = example();
    let home = example.path();
    for place in [&["test"][..], &["test", "."], &["test", "rules"], &["test", "rules/plant.test"]] {
        let (code, said) = brooklet(home, place);
        assert_eq!((code, said.lines().last()), (0, Some("3 passed, 0 failed")), "{said}");
    }

    edit(&home.join("rules/plant.json"), "r.temperature > d", "r.temperature >= d");
    let (code, said) = brooklet(home, &["test"]);
    assert!(code == 1 && said.contains("    + alerts/pump-1 {") && said.ends_with("2 passed, 1 failed\n"), "{said}");
    let (code, said) = brooklet(home, &["test", "--json", "--filter", "OWN LIMIT"]);
    let report: Json = serde_json::from_str(&said).unwrap();
    assert_eq!((code, &report["passed"], &report["tests"][0]["outcome"]), (1, &0.into(), &"failed".into()));
    assert_eq!(brooklet(home, &["test", "--update"]).0, 0);
    assert_eq!(brooklet(home, &["test"]).0, 0);

    assert_eq!(brooklet(home, &["test", "--filter", "no such"]).0, 2);
    edit(&home.join("rules/plant.json"), "FROM sensors", "FROM sensor");
    assert_eq!(brooklet(home, &["test"]).0, 2);
    assert!(!home.join("data").exists());
}

//! The README's first steps, run as they are written.

use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::Value as Json;

use crate::server::{Server, wait_until};

/// Each command of the `console` blocks, with the lines that the README shows of its output.
fn steps(readme: &str) -> Vec<(&str, Vec<&str>)> {
    let blocks = readme.split("```console\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let mut steps: Vec<(_, Vec<_>)> = Vec::new();
    for line in blocks.flat_map(str::lines) {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push((command, Vec::new())),
            None => steps.last_mut().unwrap().1.push(line),
        }
    }
    steps
}

fn output_of(server: &Server, line: &str) -> String {
    let program = server.command(&[]);
    let path =
        format!("{}:{}", Path::new(program.get_program()).parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).current_dir(server.path("")).env("PATH", path);
    let address = format!("127.0.0.1:{}", server.http_port);
    let output = shell.env("BROOKLET_URL", &address).env("BROOKLET_HTTP", &address).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_first_steps_give_what_the_readme_shows() {
    let mut server = Server::new(None);
    let steps = steps(include_str!("../../README.md"));
    for verb in ["init", "test", "serve", "import", "tail", "why"] {
        assert!(steps.iter().any(|(line, _)| line.starts_with(&format!("brooklet {verb}"))), "{verb}");
    }
    for (line, shown) in steps {
        if line == "brooklet serve &" {
            server.start();
            continue;
        }
        // A newcomer types more slowly than the simulator sends.
        if let Some(rule) = line.strip_prefix("brooklet why ") {
            wait_until("a reading comes", || server.status(rule)["op_2_filter_0_records_in_total"] != 0);
        }
        let output = output_of(&server, line);
        for wanted in shown {
            let pattern = Regex::new(&format!("(?m)^{}$", regex::escape(wanted).replace('…', ".*"))).unwrap();
            assert!(pattern.is_match(&output), "{line}: {wanted:?} is not in:\n{output}");
        }
    }
    assert!(server.ok("GET /ui/", &Json::Null).as_str().unwrap().contains("<title>Brooklet</title>"));
}

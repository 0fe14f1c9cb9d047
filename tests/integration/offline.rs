//! The commands that need no server.

use std::io::{BufRead, BufReader, Write};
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
fn the_smart_building_passes_its_tests() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/smart-building");
    let (code, said) = brooklet(&folder, &["test"]);
    assert!(code == 0 && said.contains("5 passed"), "{said}");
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

#[test]
fn the_example_names_the_schema_that_init_writes_and_the_command_prints() {
    let example = example();
    let rules = example.path().join("rules");
    let file: Json = serde_json::from_str(&std::fs::read_to_string(rules.join("plant.json")).unwrap()).unwrap();
    let written = std::fs::read_to_string(rules.join(file["$schema"].as_str().unwrap())).unwrap();
    assert!(written.contains("sendSingle"));
    assert_eq!(brooklet(example.path(), &["schema"]), (0, written));
}

#[test]
fn check_exits_by_what_it_finds() {
    let example = example();
    let home = example.path();
    let rules = example.path().join("rules/plant.json");
    let clean = "3 rules and 4 definitions in 3 files: 0 errors, 0 warnings\n";
    assert_eq!(brooklet(home, &["check", "--strict"]), (0, clean.to_owned()));

    edit(&rules, r#""qos": 1"#, r#""note": 1"#);
    let (code, said) = brooklet(home, &["check"]);
    assert!(code == 0 && said.starts_with("rules/plant.json:16:") && said.contains("has no effect"), "{said}");
    assert_eq!(brooklet(home, &["check", "--strict"]).0, 1);

    edit(&rules, r#""note": 1"#, r#""qso": 1"#);
    let (code, said) = brooklet(home, &["check"]);
    assert!(code == 1 && said.contains("did you mean `qos`"), "{said}");

    edit(&rules, "FROM sensors", "FROM sensor");
    let (code, said) = brooklet(home, &["check", "--json"]);
    let first = &serde_json::from_str::<Json>(&said).unwrap()["remarks"][0];
    assert_eq!((code, &first["severity"], &first["line"]), (1, &"error".into(), &9.into()));
    assert_eq!(brooklet(home, &["check", "elsewhere"]).0, 2);
    assert!(!home.join("data").exists());
}

#[test]
fn a_configuration_that_does_not_parse_is_quoted_without_its_secrets() {
    let example = example();
    std::fs::write(example.path().join("etc/brooklet.toml"), "broker = 'tcp://u:s3cret@127.0.0.1:1").unwrap();
    for command in ["check", "test"] {
        let (code, said) = brooklet(example.path(), &[command]);
        assert!(code == 2 && said.contains("tcp://[HIDDEN]@"), "{said}");
    }
}

#[test]
fn the_example_loads_however_its_files_were_saved() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    type Form<'a> = &'a dyn Fn(&str) -> Vec<u8>;
    let forms: [Form<'_>; 5] = [
        &|text| format!("\u{feff}{text}").into(),
        &|text| text.trim_end().replace('\n', " \r\n").into(),
        &|text| text.replace('\n', "\r").replace("  ", "\t").into(),
        &|text| utf16(&format!("\u{feff}{}", text.replace('\n', "\r\n"))),
        &|text| format!("\n\n{text}\n\n").into(),
    ];
    for (number, save) in forms.iter().enumerate() {
        let example = example();
        for name in ["rules/plant.sql", "rules/plant.json", "rules/plant.test", "etc/brooklet.toml"] {
            let path = example.path().join(name);
            std::fs::write(&path, save(&std::fs::read_to_string(&path).unwrap())).unwrap();
        }
        for command in [&["check", "--strict"][..], &["test"]] {
            let (code, said) = brooklet(example.path(), command);
            assert_eq!(code, 0, "form {number}: {said}");
        }
    }
}

#[test]
fn run_joins_standard_input_with_a_file_and_reports_bad_rows() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("sites.csv"), "id;site\r\n007;north\r\n").unwrap();
    let sql = "SELECT m.site, avg(t) AS t FROM s JOIN m ON s.id = m.id GROUP BY m.site, TumblingWindow(ss, 60)";
    let rows = "{\"id\":\"007\",\"at\":1,\"t\":1}\noops\n{\"id\":\"007\",\"at\":2,\"t\":2}\n{\"id\":\"007\",\"at\":61,\"t\":5}";
    let arguments = ["run", sql, "--table", "m=sites.csv", "--time", "at", "--time-unit", "s"];
    let (code, out, error) = piped(home.path(), &arguments, rows);
    assert_eq!((code, &*out), (1, "{\"site\":\"north\",\"t\":1.5}\n{\"site\":\"north\",\"t\":5}\n"), "{error}");
    assert!(error.starts_with("error: standard input, line 2: ") && error.ends_with("1 row failed\n"), "{error}");
}

#[test]
fn run_reads_times_in_json_by_a_pattern() {
    let home = tempfile::tempdir().unwrap();
    let sql = "SELECT count(*) AS n FROM s GROUP BY TumblingWindow(mi, 1)";
    let rows = ["10:00:01", "10:00:59", "10:01:00"].map(|time| format!("{{\"at\":\"03.02.2024 {time}\"}}\n")).concat();
    let arguments = ["run", sql, "--time", "at", "--time-format", "dd.MM.yyyy HH:mm:ss"];
    assert_eq!(piped(home.path(), &arguments, &rows), (0, "{\"n\":2}\n{\"n\":1}\n".to_owned(), String::new()));
}

#[test]
fn run_recommends_and_takes_only_what_it_can_act_on() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("in.csv"), "a,b\n1,2\nthe end\n").unwrap();
    let (code, said) = brooklet(home.path(), &["run", "SELECT * FROM s", "in.csv"]);
    assert!(code == 1 && said.contains("and delete any notes"), "{said}");
    let (code, said) = brooklet(home.path(), &["run", "SELECT * FROM s", "in.csv", "--dates", "serial"]);
    assert!(code == 1 && said.starts_with("error: `--dates serial` needs"), "{said}");
}

#[test]
fn run_answers_each_line_as_it_comes_and_ends_quietly_once_nobody_reads() {
    let home = tempfile::tempdir().unwrap();
    let mut child = command(home.path(), &["run", "SELECT n FROM s"]).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut results = BufReader::new(child.stdout.take().unwrap()).lines();
    for n in 0..3 {
        input.write_all(format!("{{\"n\":{n}}}\r\n").as_bytes()).unwrap();
        assert_eq!(results.next().unwrap().unwrap(), format!("{{\"n\":{n}}}"));
    }
    drop(results);
    while input.write_all(b"{\"n\":3}\n").is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let home = tempfile::tempdir().unwrap();
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let (code, script) = brooklet(home.path(), &["completions", shell]);
        assert!(code == 0 && script.contains("restore") && script.contains("time-unit"), "{shell}");
    }
}

#[test]
fn run_reads_a_file_by_its_contents_and_all_its_cells() {
    let home = tempfile::tempdir().unwrap();
    let run = |name: &str, contents: &[u8], more: &[&str]| {
        std::fs::write(home.path().join(name), contents).unwrap();
        brooklet(home.path(), &[&["run", "SELECT id FROM s WHERE t = 2", name], more].concat())
    };
    for name in ["a.jsonl", "a.csv", "a.txt"] {
        assert_eq!(run(name, b"[\n{\"id\": 1, \"t\": 2}\n]\n", &[]), (0, "{\"id\":1}\n".to_owned()), "{name}");
    }
    let late_id = format!("id,t\n100,2\n{}007,1\n", "100,1\n".repeat(1100));
    assert_eq!(run("ids.csv", late_id.as_bytes(), &[]), (0, "{\"id\":\"100\"}\n".to_owned()));

    let (code, said) = run("days.csv", b"id,t\n45355,2\n", &["--time", "id"]);
    assert!(code == 1 && said.contains("set `--dates` to serial"), "{said}");
    let serial = run("days.csv", b"id,t\n45355,2\n", &["--time", "id", "--dates", "serial"]);
    assert_eq!(serial, (0, "{\"id\":\"2024-03-04\"}\n".to_owned()));
}

#[test]
fn an_empty_setting_is_unset() {
    let home = example();
    let settings = "rules = ''\nlog = ''\nlog_format = ''\npartition = ''\n[limits]\npayload_bytes = ''\n";
    std::fs::write(home.path().join("etc/brooklet.toml"), settings).unwrap();
    let with_empty = brooklet(home.path(), &["check"]);
    std::fs::write(home.path().join("etc/brooklet.toml"), "").unwrap();
    assert_eq!(with_empty, brooklet(home.path(), &["check"]));
    assert_eq!(with_empty.0, 0);
}

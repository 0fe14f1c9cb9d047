//! Pages that tell the reader to save files and type commands, followed step by step against real servers.

use std::fs::File;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use regex::{Captures, Regex};

use super::markdown::{Block, Page};
use crate::server::{Server, TIMEOUT};

/// The pages that are followed from top to bottom.
pub const WALKTHROUGHS: [&str; 3] = ["docs/tutorial.md", "docs/connectors/httppush.md", "docs/connectors/simulator.md"];

/// The ports that the pages name. Each is replaced by a free one.
const PORTS: [&str; 5] = ["9081", "1883", "10081", "9082", "1884"];

/// A reader's shell, in an empty folder.
struct Shell {
    home: Server,
    /// What stands in for each of [`PORTS`].
    ports: [u16; PORTS.len()],
    background: Vec<Child>,
}

impl Shell {
    fn new() -> Self {
        let listeners = PORTS.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        Self { home: Server::new(None), ports, background: Vec::new() }
    }

    fn with_free_ports(&self, text: &str) -> String {
        let port = Regex::new(&format!(r":({})\b", PORTS.join("|"))).unwrap();
        let replace = |found: &Captures<'_>| {
            let index = PORTS.iter().position(|port| *port == &found[1]).unwrap();
            format!(":{}", self.ports[index])
        };
        port.replace_all(text, replace).into_owned()
    }

    fn command(&self, line: &str) -> Command {
        let program = self.home.command(&[]);
        let folder = Path::new(program.get_program()).parent().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec 2>&1; {line}")]).current_dir(self.home.path("")).stdin(Stdio::null());
        shell.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
        shell.env("TZ", "UTC").env("no_proxy", "*").env_remove("BROOKLET_URL");
        shell.env("BROOKLET_HTTP", self.with_free_ports("127.0.0.1:9081"));
        shell.env("BROOKLET_MQTT_LISTEN", self.with_free_ports("127.0.0.1:1883"));
        shell.env("BROOKLET_PUSH_LISTEN", self.with_free_ports("127.0.0.1:10081"));
        shell
    }

    fn follow(&mut self, block: &Block) {
        let text = self.with_free_ports(&block.text);
        if let Some(file) = &block.file {
            self.home.write(file, &text);
        } else if block.language == "console" {
            for step in format!("\n{text}").split("\n$ ").skip(1) {
                let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
                match line.strip_suffix(" &") {
                    Some(line) => self.start(line),
                    None => self.run(line, shown, &block.location),
                }
            }
        }
    }

    fn start(&mut self, line: &str) {
        let log = File::create(self.home.path(&format!("{}.log", self.background.len()))).unwrap();
        let process = self.command(&format!("exec {line}")).stdout(log).spawn().unwrap();
        self.background.push(process);
    }

    /// Repeats the command until it prints what the page shows, since a server needs a moment to start or to notice
    /// a saved file.
    fn run(&self, line: &str, shown: &str, location: &str) {
        let pattern = pattern(shown);
        // `brooklet tail` would wait for ever for a message that does not come.
        let bounded = format!("timeout {} {line}", TIMEOUT.as_secs());
        let started = Instant::now();
        loop {
            let output = self.command(&bounded).output().unwrap();
            let printed = String::from_utf8_lossy(&output.stdout);
            if output.status.success() && pattern.is_match(printed.trim_end()) {
                return;
            }
            let may_change = !self.background.is_empty() && started.elapsed() < TIMEOUT;
            assert!(may_change, "{location}: `{line}` should print:\n{shown}\nbut it printed:\n{printed}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        for process in &mut self.background {
            _ = process.kill();
            _ = process.wait();
        }
    }
}

/// Matches the whole of the shown output, where `…` stands for any text and columns may be of any width.
fn pattern(shown: &str) -> Regex {
    let literal = regex::escape(shown.trim_end());
    let spaced = Regex::new(" +").unwrap().replace_all(&literal, " +");
    Regex::new(&format!("^{}$", spaced.replace('…', "(?s:.*)"))).unwrap()
}

fn follow(path: &str) {
    let mut shell = Shell::new();
    for block in &Page::read(path).blocks {
        shell.follow(block);
    }
    assert!(!shell.background.is_empty(), "{path} starts no server");
}

#[test]
fn the_tutorial_gives_what_it_shows() {
    follow(WALKTHROUGHS[0]);
}

#[test]
fn the_connectors_walkthroughs_give_what_they_show() {
    WALKTHROUGHS[1..].iter().copied().for_each(follow);
}

#[test]
fn each_recipe_passes_its_own_test() {
    let page = Page::read("docs/recipes.md");
    assert!(!page.blocks.is_empty());
    for recipe in page.blocks.chunk_by(|one, next| one.heading == next.heading) {
        let mut shell = Shell::new();
        for block in recipe {
            shell.follow(block);
        }
        shell.run("brooklet check --strict", "…", &recipe[0].location);
        shell.run("brooklet test", "… passed, 0 failed", &recipe[0].location);
    }
}

#[test]
fn shown_output_must_be_all_of_the_output() {
    assert!(pattern("a  … b\n").is_match("a 12:00 b"));
    assert!(!pattern("a").is_match("a\nwarning"));
    assert!(!pattern("").is_match("warning"));
}

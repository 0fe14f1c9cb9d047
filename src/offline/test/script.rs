//! Reads a test file: steps at the margin, each with its indented items.

use std::ops::Range;
use std::time::Duration;

use brooklet_core::data::did_you_mean;
use brooklet_core::diagnostic::Diagnostic;
use brooklet_core::settings::parse_duration;
use brooklet_core::topic::{TopicFilter, check_topic};
use jiff::tz::TimeZone;

use super::Flaw;
use super::syntax::{Word, payload_bytes, split_word};

const VERBS: [&str; 11] = ["test", "send", "expect", "wait", "table", "sql", "start", "stop", "clock", "zone", "set"];
const MAX_WAIT: Duration = Duration::from_secs(400 * 24 * 3600);

pub struct Test {
    pub line: usize,
    pub name: String,
    pub setting: Setting,
    /// Those of the file's preamble, and then its own.
    pub steps: Vec<Step>,
}

/// What must be known before the rules are loaded.
#[derive(Clone, Default)]
pub struct Setting {
    /// As written, since its meaning can depend on the zone.
    pub clock: Option<(usize, String)>,
    pub zone: Option<TimeZone>,
    pub variables: Vec<(String, String)>,
}

#[derive(Clone)]
pub struct Step {
    pub line: usize,
    pub action: Action,
    pub items: Vec<Item>,
}

#[derive(Clone)]
pub struct Item {
    pub lines: Range<usize>,
    /// With the line ends of an item that spans several.
    pub text: String,
}

#[derive(Clone)]
pub enum Action {
    Send { to: Inlet, every: Option<Duration> },
    Table { name: String, file: Option<String> },
    Sql(String),
    Wait(Duration),
    Trigger { rule: String, starts: bool },
    Expect(Subject),
}

#[derive(Clone)]
pub enum Inlet {
    Mqtt(String),
    Memory(String),
    Stream(String),
}

#[derive(Clone)]
pub enum Subject {
    Mqtt(TopicFilter),
    Memory(TopicFilter),
    Rule(String),
    Table(String),
    Errors,
}

struct Block<'a> {
    line: usize,
    head: &'a str,
    items: Vec<Item>,
}

pub fn parse(text: &str) -> Result<Vec<Test>, Flaw> {
    let mut preamble = Test { line: 0, name: String::new(), setting: Setting::default(), steps: Vec::new() };
    let mut tests = Vec::<Test>::new();
    let mut has_steps = false;
    for block in blocks(text)? {
        let line = block.line;
        let (verb, rest) = block.head.split_once(char::is_whitespace).unwrap_or((block.head, ""));
        let verb = verb.to_lowercase();
        let rest = rest.trim();
        let flaw = |message| Flaw::new(line, message);
        if let Some(item) = block.items.first().filter(|_| !["send", "expect", "table", "sql"].contains(&&*verb))
            && VERBS.contains(&&*verb)
        {
            return Err(Flaw::new(
                item.lines.start,
                format!("`{verb}` takes no indented lines; a step starts at the margin"),
            ));
        }
        match verb.as_str() {
            "test" if rest.is_empty() => return Err(flaw("a test needs a name, as in `test a hot pump`".into())),
            "test" => {
                let setting = preamble.setting.clone();
                let steps = preamble.steps.clone();
                tests.push(Test { line, name: rest.to_owned(), setting, steps });
                has_steps = false;
            }
            "clock" | "zone" | "set" if has_steps => {
                return Err(flaw(format!("`{verb}` holds for a whole test; move it above the other steps")));
            }
            "clock" | "zone" | "set" => {
                tests
                    .last_mut()
                    .unwrap_or(&mut preamble)
                    .setting
                    .read(line, &verb, rest)
                    .map_err(|error| flaw(error.text()))?;
            }
            "expect" if tests.is_empty() => {
                return Err(flaw("`expect` belongs to a test; put `test NAME` above".into()));
            }
            _ => {
                let step = Step::read(line, &verb, rest, block.items).map_err(|error| flaw(error.text()))?;
                tests.last_mut().unwrap_or(&mut preamble).steps.push(step.checked()?);
                has_steps = true;
            }
        }
    }
    match tests.iter().find(|test| !test.steps.iter().any(|step| matches!(step.action, Action::Expect(_)))) {
        Some(idle) => Err(Flaw::new(idle.line, "the test expects nothing; add a step such as `expect mqtt #`")),
        None if tests.is_empty() => Err(Flaw::new(1, "the file has no test; start one with `test NAME`")),
        None => Ok(tests),
    }
}

fn blocks(text: &str) -> Result<Vec<Block<'_>>, Flaw> {
    // How many brackets the latest item has open, and how far it is indented.
    let mut blocks = Vec::<Block<'_>>::new();
    let mut open = 0;
    let mut margin = 0;
    for (line, whole) in (1..).zip(text.lines()) {
        let content = whole.trim();
        let indent = whole.chars().take_while(|it| it.is_whitespace()).count();
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        if indent == 0 {
            blocks.push(Block { line, head: content, items: Vec::new() });
            open = 0;
            continue;
        }
        let orphan = || Flaw::new(line, "an indented line belongs to the step above it, and there is none");
        let items = &mut blocks.last_mut().ok_or_else(orphan)?.items;
        match items.last_mut().filter(|_| open > 0 && (indent > margin || content.starts_with(['}', ']']))) {
            Some(item) => {
                item.text = std::mem::take(&mut item.text) + "\n" + content;
                item.lines.end = line + 1;
                open += brackets_opened(content);
            }
            None => {
                items.push(Item { lines: line..line + 1, text: content.to_owned() });
                open = brackets_opened(content);
                margin = indent;
            }
        }
    }
    Ok(blocks)
}

fn brackets_opened(line: &str) -> isize {
    let mut open = 0;
    let mut is_quoted = false;
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' if is_quoted => _ = characters.next(),
            '"' => is_quoted = !is_quoted,
            '{' | '[' if !is_quoted => open += 1,
            '}' | ']' if !is_quoted => open -= 1,
            _ => {}
        }
    }
    open
}

impl Setting {
    fn read(&mut self, line: usize, verb: &str, rest: &str) -> Result<(), Diagnostic> {
        match verb {
            "clock" => self.clock = Some((line, rest.to_owned())),
            "zone" => {
                let unknown = |_| {
                    Diagnostic::new(format!("the zone {rest:?} is unknown")).with_help("use a name such as Europe/Oslo")
                };
                self.zone = Some(TimeZone::get(rest).map_err(unknown)?);
            }
            _ => {
                let (name, value) = rest.split_once('=').ok_or_else(|| Diagnostic::new("write `set NAME=value`"))?;
                self.variables.push((name.trim().to_owned(), value.trim().to_owned()));
            }
        }
        Ok(())
    }
}

/// The words of a step after its verb.
struct Words<'a>(&'a str);

impl Words<'_> {
    fn next(&mut self, what: &str) -> Result<String, Diagnostic> {
        let (Word(word), rest) = split_word(self.0).ok_or_else(|| Diagnostic::new(format!("{what} is missing")))?;
        self.0 = rest;
        Ok(word)
    }

    fn choice(&mut self, verb: &str, choices: &[&'static str]) -> Result<&'static str, Diagnostic> {
        let word = self.next("").unwrap_or_default();
        choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&word)).ok_or_else(|| {
            let hint = did_you_mean(&word, choices.iter().copied());
            Diagnostic::new(format!("after `{verb}` comes one of {}{hint}", choices.join(", ")))
        })
    }

    fn skip(&mut self, keyword: &str) -> bool {
        let found = split_word(self.0).filter(|(Word(word), _)| word.eq_ignore_ascii_case(keyword));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn topic(&mut self) -> Result<String, Diagnostic> {
        let topic = self.next("the topic")?;
        check_topic(&topic).map(|()| topic.clone()).map_err(Diagnostic::new)
    }

    fn filter(&mut self) -> Result<TopicFilter, Diagnostic> {
        TopicFilter::parse(&self.next("the topic, or # for all,")?).map_err(Diagnostic::new)
    }

    fn duration(&mut self) -> Result<Duration, Diagnostic> {
        let text = self.next("a duration, such as 10s,")?;
        let duration = parse_duration(&text).and_then(|it| Duration::try_from(it).ok());
        duration.filter(|it| *it <= MAX_WAIT && it.subsec_nanos() % 1_000_000 == 0).ok_or_else(|| {
            Diagnostic::new(format!("{text:?} is not a duration from 1ms to 9600h, such as 500ms, 10s or 1h30m"))
        })
    }
}

impl Step {
    fn read(line: usize, verb: &str, rest: &str, mut items: Vec<Item>) -> Result<Self, Diagnostic> {
        let mut words = Words(rest);
        let action = match verb {
            "send" => {
                let to = match words.choice(verb, &["mqtt", "memory", "stream"])? {
                    "mqtt" => Inlet::Mqtt(words.topic()?),
                    "memory" => Inlet::Memory(words.topic()?),
                    _ => Inlet::Stream(words.next("the stream's name")?),
                };
                let every = words.skip("every").then(|| words.duration()).transpose()?;
                if !words.0.is_empty() {
                    items.insert(0, Item { lines: line..line + 1, text: std::mem::take(&mut words.0).to_owned() });
                }
                items.first().ok_or_else(|| {
                    Diagnostic::new("there is nothing to send").with_help("put each message on an indented line")
                })?;
                Action::Send { to, every }
            }
            "expect" => Action::Expect(match words.choice(verb, &["mqtt", "memory", "rule", "table", "errors"])? {
                "mqtt" => Subject::Mqtt(words.filter()?),
                "memory" => Subject::Memory(words.filter()?),
                "rule" => Subject::Rule(words.next("the rule's id")?),
                "table" => Subject::Table(words.next("the table's name")?),
                _ => Subject::Errors,
            }),
            "table" => {
                let name = words.next("the table's name")?;
                Action::Table { name, file: words.skip("from").then(|| words.next("the file")).transpose()? }
            }
            "sql" => {
                let lines =
                    [std::mem::take(&mut words.0).to_owned()].into_iter().chain(items.drain(..).map(|it| it.text));
                Action::Sql(lines.collect::<Vec<_>>().join("\n"))
            }
            "wait" => Action::Wait(words.duration()?),
            "start" | "stop" => Action::Trigger { rule: words.next("the rule's id")?, starts: verb == "start" },
            _ if verb.starts_with(['{', '[', '}', ']']) => {
                return Err(Diagnostic::new("indent a message under its step"));
            }
            _ => {
                return Err(Diagnostic::new(format!(
                    "`{verb}` is not a step; they are {}{}",
                    VERBS.join(", "),
                    did_you_mean(verb, VERBS)
                )));
            }
        };
        match words.0 {
            "" => Ok(Self { line, action, items }),
            extra => Err(Diagnostic::new(format!("`{extra}` is not understood here"))
                .with_help("rows and comments go on lines of their own")),
        }
    }

    fn checked(self) -> Result<Self, Flaw> {
        if matches!(self.action, Action::Send { .. }) {
            for item in &self.items {
                payload_bytes(&item.text).map_err(|error| Flaw::new(item.lines.start, error.text()))?;
            }
        }
        Ok(self)
    }
}

//! Where a message goes: its destination and attributes, rendered from its rows.
//!
//! Invariant: whatever a row holds, a rendered topic is one that can be published to, and a rendered
//! path has the folders that its template gives it.

use brooklet_core::data::{RowError, Timestamp};
use brooklet_core::diagnostic::{Focus, Step};
use brooklet_core::settings::{Limits, SettingError};

use super::{HEADER_ATTRIBUTE, OPTIONAL_ATTRIBUTE, RESULT_ID_ATTRIBUTE, Target, TargetKind, parse_template};
use crate::json;
use crate::template::{Input, Template, url_flaw};

/// MQTT gives a topic's length 16 bits.
const MAX_TOPIC_LENGTH: usize = u16::MAX as usize;
/// How much of a refused destination its error shows.
const SHOWN_BYTES: usize = 200;

/// Each part is `None` where it is fixed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Address {
    destination: Option<String>,
    attributes: Option<String>,
}

impl Address {
    pub fn fixed(destination: Option<String>) -> Self {
        Self { destination, attributes: None }
    }

    #[inline]
    pub fn destination(&self) -> &str {
        self.destination.as_deref().unwrap_or_default()
    }

    /// A JSON object.
    #[inline]
    pub fn attributes(&self) -> &str {
        self.attributes.as_deref().unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct Addressing {
    pub kind: TargetKind,
    /// As the user wrote it.
    pub written: Option<String>,
    destination: Option<Template>,
    /// All of them if any is dynamic, and otherwise none.
    attributes: Vec<(String, Template)>,
    pub wants_header: bool,
    pub wants_whole_results: bool,
    /// Whether a template names a column as in `{{.site}}`, so that each row has its own address.
    pub is_by_row: bool,
}

impl Addressing {
    pub fn new(target: &Target, limits: &Limits) -> Result<Self, SettingError> {
        let is_dynamic = |text: &str| text.contains("{{");
        let destination = target.destination.as_deref().filter(|text| is_dynamic(text));
        let destination = destination
            .map(|text| {
                parse_template(target.kind.noun(), text, limits, &target.zone)
                    .map_err(|error| error.with_focus(Focus::Word(text[..].into())))
            })
            .transpose()?;
        let destination = match target.kind {
            TargetKind::Url => destination.map(Template::for_url),
            TargetKind::Path => destination.map(Template::for_path),
            TargetKind::Topic | TargetKind::Other => destination.map(Template::for_name),
        };
        let has_wildcard = |template: &Template| template.fixed_texts().any(|text| text.contains(['+', '#', '\0']));
        if target.kind == TargetKind::Topic && destination.as_ref().is_some_and(has_wildcard) {
            return Err(SettingError::about("topic", "a topic to publish to cannot hold `+`, `#` or NUL"));
        }
        let mut attributes = Vec::new();
        if target.attributes.iter().any(|(_, text)| is_dynamic(text)) {
            for (name, text) in &target.attributes {
                attributes.push((
                    name.clone(),
                    parse_template(&format!("`{name}`"), text, limits, &target.zone)
                        .map_err(|error| error.under(Step::members(name)))?,
                ));
            }
        }
        let wants_header = target.attributes.iter().any(|(name, _)| name == HEADER_ATTRIBUTE);
        let wants_whole_results = target.attributes.iter().any(|(name, _)| name == RESULT_ID_ATTRIBUTE);
        let kind = target.kind;
        let written = target.destination.clone();
        let addressing =
            Self { kind, written, destination, attributes, wants_header, wants_whole_results, is_by_row: false };
        let is_by_row = addressing.templates().any(|template| !template.reads().of_input.is_empty());
        Ok(Self { is_by_row, ..addressing })
    }

    /// The templates whose columns the rule should select.
    pub fn needs(&self) -> impl Iterator<Item = &Template> {
        let needed = self.attributes.iter().filter(|(name, _)| !name.starts_with(OPTIONAL_ATTRIBUTE));
        self.destination.iter().chain(needed.map(|(_, template)| template))
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        self.destination.iter().chain(self.attributes.iter().map(|(_, template)| template))
    }

    #[inline]
    pub fn is_fixed(&self) -> bool {
        self.destination.is_none() && self.attributes.is_empty()
    }

    /// A value may hold `/`, so all that follows the last fixed level is open.
    pub fn pattern(&self) -> Option<String> {
        self.destination
            .as_ref()
            .map(|template| format!("{}#", fixed_levels(template)))
            .or_else(|| self.written.clone())
    }

    /// As [`Self::pattern`], if no value holds a `/`.
    pub fn usual_pattern(&self) -> Option<String> {
        let mut pieces = self.written.as_ref()?.split("{{");
        let start = pieces.next()?.to_owned();
        let marked = pieces.fold(start, |text, piece| text + "+" + piece.split_once("}}").map_or("", |it| it.1));
        let levels: Vec<_> = marked.split('/').map(|level| if level.contains('+') { "+" } else { level }).collect();
        Some(levels.join("/"))
    }

    /// Says how many fields the attributes missed. One that the destination misses fails the row.
    pub fn render(&self, input: Input<'_>, now: Timestamp, address: &mut Address) -> Result<u64, RowError> {
        let mut misses = 0;
        if let Some(template) = &self.destination {
            let noun = self.kind.noun();
            let rendered = address.destination.get_or_insert_default();
            template.render(input, now, rendered).map_err(|it| RowError::new(format!("{noun} fails at {it}")))?;
            if let Some(flaw) = self.kind.flaw(template, rendered) {
                if self.kind == TargetKind::Url {
                    // It is not shown, since it may hold a key.
                    return Err(RowError::new(format!("the rendered `url` {flaw}")));
                }
                let start = &rendered[..rendered.floor_char_boundary(SHOWN_BYTES)];
                return Err(RowError::new(format!("{noun} {start:?} {flaw}")));
            }
        }
        if !self.attributes.is_empty() {
            // The old text's memory serves for rendering each attribute.
            let text = address.attributes.get_or_insert_default();
            let mut object = Vec::with_capacity(text.len());
            for (name, template) in &self.attributes {
                misses +=
                    template.render(input, now, text).map_err(|it| RowError::new(format!("`{name}` fails at {it}")))?;
                object.push(if object.is_empty() { b'{' } else { b',' });
                json::write_string(name, &mut object);
                object.push(b':');
                json::write_string(text, &mut object);
            }
            object.push(b'}');
            *text = String::from_utf8(object).map_err(RowError::new)?;
        }
        Ok(misses)
    }
}

/// A broker may hang up on a topic that has one, and it can forge a line in any listing of names.
#[inline]
fn has_control_character(text: &str) -> bool {
    // Most names are printable ASCII, which this finds out without decoding them.
    !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.contains(char::is_control)
}

/// The levels or folders that every output of the template starts with, up to their last `/`.
fn fixed_levels(template: &Template) -> &str {
    template.fixed_start().trim_end_matches(|character| character != '/')
}

impl TargetKind {
    fn noun(self) -> &'static str {
        match self {
            Self::Topic => "the topic",
            Self::Path => "the path",
            Self::Url => "the URL",
            Self::Other => "the destination",
        }
    }

    fn flaw(self, template: &Template, rendered: &str) -> Option<&'static str> {
        const SEPARATORS: [char; 2] = ['/', '\\'];
        let leaves_folder =
            || rendered[fixed_levels(template).len()..].split(SEPARATORS).any(|part| matches!(part, "" | "." | ".."));
        match self {
            _ if rendered.is_empty() => Some("is empty"),
            Self::Topic if rendered.bytes().any(|byte| matches!(byte, b'+' | b'#' | 0)) => {
                Some("holds `+`, `#` or NUL")
            }
            Self::Topic | Self::Other if has_control_character(rendered) => Some("holds a control character"),
            Self::Topic if rendered.len() > MAX_TOPIC_LENGTH => Some("is over 65535 bytes"),
            Self::Path if rendered.contains('\0') => Some("holds NUL"),
            Self::Path if leaves_folder() => Some("leaves its folder"),
            Self::Url => url_flaw(rendered),
            _ => None,
        }
    }
}

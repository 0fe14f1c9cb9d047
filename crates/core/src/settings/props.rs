//! The properties of a connector or rule, read as leniently as eKuiper reads them.
//!
//! Names match in any case, and null or an empty string means unset. Invariant: reading a property
//! takes it, so whatever nobody took can be reported instead of being silently ignored.

use std::fmt::Display;
use std::time::Duration;

use serde_json::{Map, Value as Json};

use super::{Refusal, Review, Subject, parse_duration};
use crate::diagnostic::{Diagnostic, Step};
use crate::secrets::hide_value;

/// A longer name is no slip of the keys, and comparing it would take long.
const MAX_NAME_BYTES: usize = 128;

/// The diagnostic of a setting that cannot be used. Its text names the setting, and says what would do.
pub type SettingError = Diagnostic;

/// A set of properties, of which each is taken by the code that uses it.
#[derive(Clone, Debug, Default)]
pub struct Props {
    unread: Vec<(String, Json)>,
    asked: Vec<&'static str>,
    review: Review,
}

impl Props {
    pub fn new(members: &Map<String, Json>) -> Self {
        let mut props = Self::default();
        props.overlay(members);
        props
    }

    /// Lays `members` over what is there, name by name.
    pub fn overlay(&mut self, members: &Map<String, Json>) {
        for (name, value) in members {
            self.set(name, value.clone());
        }
    }

    pub fn set(&mut self, name: &str, value: Json) {
        self.unread.retain(|(known, _)| !known.eq_ignore_ascii_case(name));
        if !value.is_null() && value != "" {
            self.unread.push((name.to_owned(), value));
        }
    }

    pub fn take<T: FromProp>(&mut self, name: &'static str) -> Result<Option<T>, SettingError> {
        let Some(value) = self.take_json(name) else { return Ok(None) };
        T::from_prop(&value).map(Some).ok_or_else(|| wrong_type(name, &value, T::EXPECTED))
    }

    fn take_json(&mut self, name: &'static str) -> Option<Json> {
        self.asked.push(name);
        let position = self.unread.iter().position(|(known, _)| known.eq_ignore_ascii_case(name))?;
        Some(self.unread.remove(position).1)
    }

    /// Looks at a property that is another's to take.
    pub fn peek(&self, name: &str) -> Option<&Json> {
        self.unread.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// The properties that nobody has taken yet.
    pub fn unread(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.unread.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub fn take_or<T: FromProp>(&mut self, name: &'static str, default: T) -> Result<T, SettingError> {
        Ok(self.take(name)?.unwrap_or(default))
    }

    pub fn require<T: FromProp>(&mut self, name: &'static str) -> Result<T, SettingError> {
        self.take(name)?.ok_or_else(|| {
            SettingError::about(name, format!("`{name}` is missing")).with_help(format!("set it to {}", T::EXPECTED))
        })
    }

    /// One of a few words, in any case.
    pub fn take_choice<T: Clone>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, SettingError> {
        self.take::<String>(name)?.map(|word| choose(name, &word, choices)).transpose()
    }

    /// Accepts a property that has no effect here and would change no result, with a warning that says why.
    pub fn disregard(&mut self, name: &'static str, why: &str) {
        if self.take::<Json>(name).is_ok_and(|value| value.is_some_and(|value| value != false)) {
            self.warn_about(name, format!("`{name}` has no effect: {why}"));
        }
    }

    /// Refuses a property whose promise cannot be kept, unless it is switched off.
    pub fn refuse(&mut self, name: &'static str, remedy: &str) -> Result<(), SettingError> {
        match self.take::<Json>(name)? {
            Some(value) if value != false => {
                Err(SettingError::about(name, format!("`{name}` is not supported")).with_help(remedy))
            }
            _ => Ok(()),
        }
    }

    /// Warns of something that no one property is the cause of.
    pub fn warn(&mut self, warning: impl Display) {
        self.review.warnings.push(Diagnostic::new(warning).into_warning());
    }

    /// Warns of the property `name`, which may be a path with dots.
    pub fn warn_about(&mut self, name: &str, warning: impl Display) {
        self.review.warnings.push(Diagnostic::about(name, warning).into_warning());
    }

    /// Notes that the property `name` asks for a result that it will not get. `name` may be a path with dots.
    pub fn cannot_honour(&mut self, name: &str, message: impl Into<String>) {
        self.note_refusal(Subject::Property(name.split('.').map(str::to_owned).collect()), message.into());
    }

    /// Takes a property that cannot be honoured here, and notes that unless it is switched off.
    pub fn take_unhonoured(&mut self, name: &'static str, why: &str) {
        if self.take::<Json>(name).is_ok_and(|value| value.is_some_and(|value| value != false)) {
            self.cannot_honour(name, format!("`{name}` cannot be honoured: {why}"));
        }
    }

    pub fn note_refusal(&mut self, subject: Subject, message: String) {
        self.review.refusals.push(Refusal::new(subject, message));
    }

    /// Takes in what was found in `inner`, the members of the property `name`.
    pub fn absorb(&mut self, name: &str, inner: Self) {
        self.review.extend(inner.review().nested_in(name));
    }

    /// Keeps an unknown name from counting as a misspelling of one of `names`.
    pub fn allow_lookalikes_of(&mut self, names: &[&str]) {
        self.asked.retain(|asked| !names.contains(asked));
    }

    /// All that was found. Of the properties that nobody read, a near miss is refused and any other warned of.
    pub fn review(mut self) -> Review {
        for (name, _) in std::mem::take(&mut self.unread) {
            match intended_name(&name, &self.asked) {
                Some(intended) => {
                    let message = format!("`{name}` is unknown");
                    let mut refusal = Refusal::new(Subject::Misspelling(vec![name]), message);
                    refusal.diagnostic.help =
                        Some(format!("did you mean `{intended}`? Correct it, or remove it").into());
                    self.review.refusals.push(refusal);
                }
                None => {
                    let warning = Diagnostic::new(format!("`{name}` is unknown and has no effect"))
                        .suggesting(&name, self.asked.iter().copied())
                        .under([Step::member(&name)])
                        .into_warning();
                    self.review.warnings.push(warning);
                }
            }
        }
        self.review
    }

    /// The messages of [`Props::review`], for a caller that treats warnings and refusals alike.
    pub fn finish(self) -> Vec<String> {
        self.review().messages()
    }
}

/// The one of `known` that `name` is a slip for. This is stricter than a hint, since it turns a definition
/// down: `path` is no slip for `oauth`.
pub fn intended_name<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let letters = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    let typed = letters(name);
    let allowed_slips = match typed.len() {
        0..=4 => 1,
        5..=9 => 2,
        10..=MAX_NAME_BYTES => 3,
        _ => return None,
    };
    let candidates = known.iter().map(|&candidate| (strsim::osa_distance(&typed, &letters(candidate)), candidate));
    candidates.filter(|&(slips, _)| slips <= allowed_slips).min().map(|(_, candidate)| candidate)
}

/// What `word`, in any case, stands for as the value of the property `name`.
pub fn choose<T: Clone>(name: &str, word: &str, choices: &[(&str, T)]) -> Result<T, SettingError> {
    match choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(word)) {
        Some((_, chosen)) => Ok(chosen.clone()),
        None => Err(wrong_choice(name, word, &mut choices.iter().map(|(choice, _)| *choice))),
    }
}

fn wrong_choice(name: &str, word: &str, choices: &mut dyn Iterator<Item = &str>) -> SettingError {
    let choices: Vec<_> = choices.collect();
    SettingError::about(name, format!("`{name}` must be one of {}, not {word:?}", choices.join(", ")))
}

fn wrong_type(name: &str, value: &Json, expected: &str) -> SettingError {
    let shown = hide_value(name, value);
    SettingError::about(name, format!("`{name}` must be {expected}, not {shown}"))
}

pub trait FromProp: Sized {
    /// Completes "must be …".
    const EXPECTED: &'static str;

    fn from_prop(value: &Json) -> Option<Self>;
}

impl FromProp for Json {
    const EXPECTED: &'static str = "a value";

    fn from_prop(value: &Json) -> Option<Self> {
        Some(value.clone())
    }
}

impl FromProp for Map<String, Json> {
    const EXPECTED: &'static str = "an object";

    fn from_prop(value: &Json) -> Option<Self> {
        value.as_object().cloned()
    }
}

impl FromProp for String {
    const EXPECTED: &'static str = "a string";

    fn from_prop(value: &Json) -> Option<Self> {
        match value {
            Json::String(text) => Some(text.clone()),
            Json::Number(number) => Some(number.to_string()),
            Json::Bool(flag) => Some(flag.to_string()),
            _ => None,
        }
    }
}

impl FromProp for bool {
    const EXPECTED: &'static str = "true or false";

    fn from_prop(value: &Json) -> Option<Self> {
        value.as_bool().or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
    }
}

impl FromProp for u64 {
    const EXPECTED: &'static str = "a whole number, 0 or more";

    fn from_prop(value: &Json) -> Option<Self> {
        let whole = |float: f64| (float.fract() == 0.0 && float >= 0.0).then_some(float as Self);
        let Some(text) = value.as_str() else { return value.as_u64().or_else(|| whole(value.as_f64()?)) };
        // YAML hands over as text the numbers that it writes in ways of its own.
        let text = text.trim().replace('_', "").to_lowercase();
        match text.split_at_checked(2) {
            Some(("0x", digits)) => Self::from_str_radix(digits, 16).ok(),
            Some(("0o", digits)) => Self::from_str_radix(digits, 8).ok(),
            Some(("0b", digits)) => Self::from_str_radix(digits, 2).ok(),
            _ => text.parse().ok().or_else(|| whole(text.parse().ok()?)),
        }
    }
}

impl FromProp for usize {
    const EXPECTED: &'static str = u64::EXPECTED;

    fn from_prop(value: &Json) -> Option<Self> {
        u64::from_prop(value).map(|number| number.try_into().unwrap_or(Self::MAX))
    }
}

impl FromProp for Duration {
    const EXPECTED: &'static str = r#"a number of milliseconds, or a duration such as "1.5s""#;

    fn from_prop(value: &Json) -> Option<Self> {
        // Bounded as duration text is, so that adding one to a clock cannot overflow.
        const MAX_MILLIS: u64 = i64::MAX as u64 / 1_000_000;
        match u64::from_prop(value) {
            Some(millis) => (millis <= MAX_MILLIS).then(|| Self::from_millis(millis)),
            None => parse_duration(value.as_str()?)?.try_into().ok(),
        }
    }
}

impl FromProp for Vec<String> {
    const EXPECTED: &'static str = "a list of strings";

    fn from_prop(value: &Json) -> Option<Self> {
        value.as_array()?.iter().map(String::from_prop).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn props(members: Json) -> Props {
        Props::new(members.as_object().unwrap())
    }

    #[test]
    fn properties_are_read_in_any_case_and_spelling() {
        let mut props = props(json!({"CLIENTID": "a", "qos": "1", "interval": "1s", "linger": 250, "path": ""}));
        assert_eq!(props.take::<String>("clientId"), Ok(Some("a".to_owned())));
        assert_eq!(props.take::<u64>("qos"), Ok(Some(1)));
        assert_eq!(props.take("interval"), Ok(Some(Duration::from_secs(1))));
        assert_eq!(props.take("linger"), Ok(Some(Duration::from_millis(250))));
        assert_eq!(props.take::<String>("path"), Ok(None));
        assert!(props.finish().is_empty());
    }

    #[test]
    fn nothing_is_ignored_in_silence() {
        let mut props = props(json!({"sendSingel": true, "qos": "high"}));
        assert_eq!(props.take::<bool>("sendSingle"), Ok(None));
        let error = props.take::<u64>("qos").unwrap_err();
        assert_eq!(error.to_string(), r#"`qos` must be a whole number, 0 or more, not "high""#);
        let refusal = props.review().check().unwrap_err();
        assert_eq!(refusal.to_string(), "`sendSingel` is unknown; did you mean `sendSingle`? Correct it, or remove it");
    }

    #[test]
    fn only_a_near_miss_is_taken_for_a_slip() {
        let known = ["qos", "oauth", "server", "retained", "clientid", "insecureSkipVerify"];
        let slips = [
            ("qso", "qos"),
            ("servers", "server"),
            ("retain", "retained"),
            ("client_id", "clientid"),
            ("insecure-skip-verfy", "insecureSkipVerify"),
        ];
        for (typed, intended) in slips {
            assert_eq!(intended_name(typed, &known), Some(intended));
        }
        for unrelated in ["path", "comment", "retryCount"] {
            assert_eq!(intended_name(unrelated, &known), None);
        }
    }
}

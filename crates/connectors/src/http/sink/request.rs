//! From a message to its request.
//!
//! What rows decide is rendered when the message is made, and waits with it in the outbox. The server,
//! the fixed headers and parameters, and the token are added when it is sent, so that
//! mending the rule mends the backlog.

use std::collections::BTreeMap;

use brooklet_codec::OPTIONAL_ATTRIBUTE;
use brooklet_codec::compression::Compression;
use brooklet_core::clock::Clock;
use brooklet_core::compact::CompactCollect;
use brooklet_core::data::{EncodedMessage, Row, RowError, Value};
use brooklet_core::settings::{Props, SettingError, Subject, choose};
use reqwest::Method;
use reqwest::header::{CONTENT_ENCODING, HeaderName, HeaderValue};

use crate::headers::{append, take_headers, take_pairs};
use crate::http::body::{BODY_TYPES, BodyType, FORM, JSON, METHODS, multipart};
use crate::http::client::Request;
use crate::http::target::Target;
use crate::http::template::{Headers, is_template, overlaid};
use brooklet_connector::{Addressing, ConnectorContext};

pub struct Requests {
    target: Target,
    method: Choice<Method>,
    body_type: Option<Choice<BodyType>>,
    /// Those that are fixed, or may read the token.
    headers: Headers,
    row_headers: Vec<HeaderName>,
    /// Without a text where rows give it.
    form_fields: Vec<(String, Option<String>)>,
    file_field: String,
    coding: Option<&'static str>,
    /// The templates that are rendered with each message, by the names of their attributes.
    attributes: Vec<(String, String)>,
    clock: Clock,
}

/// One of a few words.
enum Choice<T: 'static> {
    Fixed(T),
    ByRow { property: &'static str, words: &'static [(&'static str, T)] },
}

type Rendered = BTreeMap<String, String>;

fn rendered<'a>(attributes: &'a Rendered, name: &str) -> Result<&'a str, RowError> {
    let missing = || RowError::new(format_args!("it was queued before `{name}` became a template"));
    attributes.get(name).map(String::as_str).ok_or_else(missing)
}

impl<T: Clone> Choice<T> {
    fn take(
        props: &mut Props,
        property: &'static str,
        words: &'static [(&'static str, T)],
        attributes: &mut Vec<(String, String)>,
    ) -> Result<Option<Self>, SettingError> {
        let Some(text) = props.take::<String>(property)? else { return Ok(None) };
        if !is_template(&text) {
            return choose(property, &text, words).map(|it| Some(Self::Fixed(it)));
        }
        attributes.push((property.to_owned(), text));
        Ok(Some(Self::ByRow { property, words }))
    }

    fn of(&self, attributes: &Rendered) -> Result<T, RowError> {
        match self {
            Self::Fixed(chosen) => Ok(chosen.clone()),
            Self::ByRow { property, words } => {
                choose(property, rendered(attributes, property)?, words).map_err(RowError::new)
            }
        }
    }
}

impl Requests {
    pub fn take(props: &mut Props, has_oauth: bool, around: ConnectorContext<'_>) -> Result<Self, SettingError> {
        let target = Target::new(&props.require::<String>("url")?)?;
        let mut attributes = Vec::new();
        let method = Choice::take(props, "method", METHODS, &mut attributes)?;
        let body_type = Choice::take(props, "bodyType", BODY_TYPES, &mut attributes)?;
        let known_type = match (&body_type, &method) {
            (Some(Choice::Fixed(body_type)), _) => Some(*body_type),
            (None, Some(Choice::Fixed(method))) => Some(BodyType::usual_for(method)),
            (None, None) => Some(BodyType::None),
            _ => None,
        };
        known_type.map_or(Ok(()), |body_type| fit_format(body_type, props))?;
        if known_type.is_some_and(|body_type| body_type != BodyType::FormData) {
            // Beside a `bodyType` that was chosen, they are left over from another.
            let leave_out = if body_type.is_some() { Props::disregard } else { Props::take_unhonoured };
            ["formData", "fileFieldName"].into_iter().for_each(|it| leave_out(props, it, "`bodyType` is not formdata"));
        }
        let mut by_row = |name: String, text: String| attributes.push((name, text));
        let mut form_fields = Vec::new();
        for (name, text) in take_pairs(props, "formData")? {
            form_fields.push((name.clone(), Some(text.clone()).filter(|text| !is_template(text))));
            if is_template(&text) {
                by_row(format!("formData.{name}"), text);
            }
        }
        let (of_rows, late): (Vec<_>, _) =
            take_headers(props, "headers")?.into_iter().partition(|(_, text)| is_template(text) && !has_oauth);
        let headers = Headers::new(late, around)?;
        of_rows.iter().for_each(|(name, text)| by_row(format!("headers.{name}"), text.clone()));
        // Which of these fields the token has is known only once there is one, so the row's go along.
        for field in headers.reads().collect_set() {
            by_row(format!("{OPTIONAL_ATTRIBUTE}{field}"), format!("{{{{json (index . {:?})}}}}", field.as_str()));
        }
        if method.is_none()
            && known_type == Some(BodyType::None)
            && target.template().is_none()
            && attributes.is_empty()
        {
            let message = "`method` is missing, and a GET would carry nothing of the row; \
                           set it to post, or to get if the call itself is the message";
            props.note_refusal(Subject::Missing { property: "method", assumed: "get" }, message.to_owned());
        }
        let compression = props.peek("compression").and_then(|name| Compression::from_name(name.as_str()?));
        Ok(Self {
            target,
            method: method.unwrap_or(Choice::Fixed(Method::GET)),
            body_type,
            headers,
            row_headers: of_rows.into_iter().map(|(name, _)| name).collect(),
            form_fields,
            file_field: props.take_or("fileFieldName", "file".to_owned())?,
            coding: compression.and_then(Compression::content_coding),
            attributes,
            clock: around.clock,
        })
    }

    pub fn addressing(&self) -> Addressing {
        Addressing { destination: self.target.template().map(str::to_owned), attributes: self.attributes.clone() }
    }

    pub fn of(&self, message: EncodedMessage<'_>, token: &Row) -> Result<Request, RowError> {
        if message.destination.is_empty() && self.target.template().is_some() {
            return Err(RowError::new("it was queued before `url` became a template"));
        }
        let attributes: Rendered = serde_json::from_str(message.attributes).unwrap_or_default();
        let columns = attributes.iter().filter_map(|(name, json)| {
            Some((name.strip_prefix(OPTIONAL_ATTRIBUTE)?, Value::from_json(&serde_json::from_str(json).ok()?)))
        });
        let mut headers = self.headers.render(&overlaid(&Row::from_pairs(columns), token))?;
        for name in &self.row_headers {
            append(&mut headers, name, rendered(&attributes, &format!("headers.{name}"))?)?;
        }
        let method = self.method.of(&attributes)?;
        let body = match self.body_type.as_ref().map_or(Ok(BodyType::usual_for(&method)), |it| it.of(&attributes))? {
            BodyType::None => None,
            BodyType::FormData => {
                let mut fields = Vec::new();
                for (name, fixed) in &self.form_fields {
                    let text = fixed.as_deref().map_or_else(|| rendered(&attributes, &format!("formData.{name}")), Ok);
                    fields.push((name.as_str(), text?));
                }
                Some(multipart(&fields, &self.file_field, message.payload, self.clock.now()))
            }
            plain @ BodyType::Plain(_) => {
                headers.extend(self.coding.map(|coding| (CONTENT_ENCODING, HeaderValue::from_static(coding))));
                plain.of(message.payload)
            }
        };
        Ok(Request { method, url: self.target.url(message.destination)?, headers, body })
    }
}

/// Two types of body promise a format, and choose it where none is set.
fn fit_format(body_type: BodyType, props: &mut Props) -> Result<(), SettingError> {
    let promises = [(JSON, "json", "json"), (FORM, "form", "urlencoded")];
    let Some((_, name, needed)) = promises.into_iter().find(|it| it.0 == body_type) else { return Ok(()) };
    match props.peek("format").and_then(|format| format.as_str()) {
        None => props.set("format", needed.into()),
        Some(format) if format.eq_ignore_ascii_case(needed) => {}
        Some(format) => {
            return Err(SettingError::about(
                "bodyType",
                format!("`bodyType` {name} needs `format` {needed}, not {format}; or set `bodyType` to text or binary"),
            ));
        }
    }
    Ok(())
}

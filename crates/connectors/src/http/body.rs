//! A request's method and the type of its body, by eKuiper's names.

use brooklet_core::data::Timestamp;
use bytes::Bytes;
use reqwest::Method;
use reqwest::header::HeaderValue;

pub const METHODS: &[(&str, Method)] = &[
    ("get", Method::GET),
    ("post", Method::POST),
    ("put", Method::PUT),
    ("patch", Method::PATCH),
    ("delete", Method::DELETE),
    ("head", Method::HEAD),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BodyType {
    None,
    /// The payload as it is, with this content type.
    Plain(&'static str),
    FormData,
}

pub const JSON: BodyType = BodyType::Plain("application/json");
pub const FORM: BodyType = BodyType::Plain("application/x-www-form-urlencoded");

pub const BODY_TYPES: &[(&str, BodyType)] = &[
    ("none", BodyType::None),
    ("json", JSON),
    ("text", BodyType::Plain("text/plain")),
    ("html", BodyType::Plain("text/html")),
    ("xml", BodyType::Plain("application/xml")),
    ("javascript", BodyType::Plain("application/javascript")),
    ("form", FORM),
    ("binary", BodyType::Plain("application/octet-stream")),
    ("formdata", BodyType::FormData),
];

/// With its content type.
pub type Body = (HeaderValue, Bytes);

impl BodyType {
    pub fn usual_for(method: &Method) -> Self {
        if matches!(*method, Method::GET | Method::HEAD) { Self::None } else { JSON }
    }

    /// `None` also for form data, which takes [`multipart`].
    pub fn of(self, payload: &[u8]) -> Option<Body> {
        let Self::Plain(content_type) = self else { return None };
        Some((HeaderValue::from_static(content_type), Bytes::copy_from_slice(payload)))
    }
}

/// The fields, and then the payload as a file that is named after the time.
pub fn multipart(fields: &[(&str, &str)], file_field: &str, payload: &[u8], now: Timestamp) -> Body {
    // No value can end its part, since nobody can know this beforehand.
    let boundary = uuid::Uuid::new_v4().simple().to_string();
    let mut body = Vec::with_capacity(payload.len() + 256);
    let mut part = |name: &str, more: &str, content: &[u8]| {
        let name = name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A");
        let head = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"{more}\r\n\r\n");
        [head.as_bytes(), content, b"\r\n"].iter().for_each(|bytes| body.extend_from_slice(bytes));
    };
    fields.iter().for_each(|(name, text)| part(name, "", text.as_bytes()));
    part(file_field, &format!("; filename=\"{now}\"\r\nContent-Type: application/octet-stream"), payload);
    body.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());
    let content_type = HeaderValue::try_from(format!("multipart/form-data; boundary={boundary}"));
    (content_type.expect("hexadecimal digits fit a header"), body.into())
}

//! Rows over HTTP: a document at a URL, or a table on another Brooklet.
//!
//! Invariant: no message from here quotes a URL or a header, which may hold a secret.

use std::error::Error;
use std::fmt::Write as _;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, StatusCode, Url};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json, json};

use super::document::{Document, Syntax};
use super::remote::{Built, Selection, Wanted, take_address};
use super::tls::Tls;
use crate::data::{Key, Text, Value};
use crate::settings::{Props, SettingError};
use crate::table::dictionary::{Outage, Reading, RemoteSource, TakeRow};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Well within the SQL that another Brooklet takes by default.
const CONDITION_BYTES: usize = 128 << 10;

struct Endpoint {
    client: Client,
    method: Method,
    url: Url,
    headers: HeaderMap,
    login: Option<(String, Option<String>)>,
    document: Document,
}

fn causes(error: reqwest::Error) -> Outage {
    let error = error.without_url();
    let innermost = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
    Outage::new(innermost.unwrap_or(&error))
}

impl Endpoint {
    fn new(method: Method, url: &str, document: Document, props: &mut Props) -> Result<Self, SettingError> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.ok_or_else(|| SettingError("the URL must be a whole one, with http:// or https://".to_owned()))?;
        let mut headers = HeaderMap::new();
        for (name, value) in props.take::<Map<String, Json>>("headers")?.unwrap_or_default() {
            let value = HeaderValue::try_from(value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            let (Ok(header), Ok(value)) = (HeaderName::try_from(&name), value) else {
                return Err(SettingError(format!("the header `{name}` has a character that HTTP does not allow")));
            };
            headers.insert(header, value);
        }
        let mut client = Client::builder().connect_timeout(CONNECT_TIMEOUT);
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            client = client.no_proxy();
        }
        let client = client.tls_backend_preconfigured(Tls::take(props)?.client_config()?).build();
        let client = client.map_err(|error| SettingError(causes(error).0))?;
        let (user, password) = (props.take("USER")?, props.take("PASSWORD")?);
        let login = (user.is_some() || password.is_some()).then(|| (user.unwrap_or_default(), password));
        Ok(Self { client, method, url, headers, login, document })
    }

    fn send_as(&mut self, content_type: &'static str) {
        self.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
    }

    async fn call(&self, body: Option<String>) -> Result<(StatusCode, Vec<u8>), Outage> {
        let mut request = self.client.request(self.method.clone(), self.url.clone()).headers(self.headers.clone());
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, password.as_ref());
        }
        let request = body.into_iter().fold(request, reqwest::RequestBuilder::body);
        let (mut response, mut bytes) = (request.send().await.map_err(causes)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(causes)? {
            self.document.check_size(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok((response.status(), bytes))
    }
}

struct HttpSource {
    endpoint: Endpoint,
    body: Option<String>,
    /// Whether the reply is an object whose `code` is its real status.
    has_inner_status: bool,
}

/// A dictionary's `HTTP(…)`.
pub(super) fn dictionary(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let document = Document::new(Syntax::take(props)?, &mut Props::default(), wanted)?;
    let endpoint = Endpoint::new(Method::GET, &props.require::<String>("URL")?, document, props)?;
    Ok(Arc::new(HttpSource { endpoint, body: None, has_inner_status: false }))
}

/// eKuiper's `TYPE="httppull"`.
pub(super) fn table(datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
    props.refuse("oauth", "put a token in `headers`")?;
    for name in ["interval", "incremental", "states"] {
        props.disregard(name, "a lookup table is read when it is joined, and not polled");
    }
    let methods = [("get", Method::GET), ("post", Method::POST), ("put", Method::PUT), ("delete", Method::DELETE)];
    let method = props.take_choice("method", &methods)?.unwrap_or(Method::GET);
    let url = props.require::<String>("url")? + datasource;
    let mut endpoint = Endpoint::new(method, &url, Document::new(Syntax::Json, props, wanted)?, props)?;
    let types = [
        ("none", None),
        ("json", Some("application/json")),
        ("text", Some("text/plain")),
        ("html", Some("text/html")),
        ("xml", Some("application/xml")),
        ("javascript", Some("application/javascript")),
        ("form", Some("application/x-www-form-urlencoded")),
    ];
    let usual = (endpoint.method != Method::GET).then_some("application/json");
    let content_type = props.take_choice("bodyType", &types)?.unwrap_or(usual);
    let body = content_type.and(props.take("body")?);
    content_type.into_iter().for_each(|content_type| endpoint.send_as(content_type));
    let has_inner_status = props.take_choice("responseType", &[("code", false), ("body", true)])?.unwrap_or(false);
    Ok(Arc::new(HttpSource { endpoint, body, has_inner_status }))
}

impl RemoteSource for HttpSource {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        #[derive(Deserialize)]
        struct Inner {
            code: u16,
        }
        Box::pin(async move {
            let (mut status, bytes) = self.endpoint.call(self.body.clone()).await?;
            if status.is_success()
                && self.has_inner_status
                && let Ok(Inner { code }) = serde_json::from_slice(&bytes)
            {
                status = StatusCode::from_u16(code).map_err(|_| Outage(format!("the reply's `code` is {code}")))?;
            }
            match status.is_success() {
                true => self.endpoint.document.read(&bytes, take),
                false => Err(Outage(format!("the server answers {status}"))),
            }
        })
    }
}

struct PeerSource {
    endpoint: Endpoint,
    select: String,
    /// Whether a `WHERE` can be added to `select`.
    is_whole_table: bool,
}

fn backticked(name: &str) -> Result<String, Outage> {
    match name.contains('`') {
        true => Err(Outage(format!("the name {name:?} cannot be written in SQL"))),
        false => Ok(format!("`{name}`")),
    }
}

/// A dictionary's `TIMEPLUS(HOST …)`.
pub(super) fn peer(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let (host, port) = take_address(props, 9081)?;
    let is_secure = props.take::<Json>("SECURE")?.is_some_and(|secure| secure == 1 || secure == true);
    let url = format!("{}://{host}:{port}/sql", if is_secure { "https" } else { "http" });
    let document = Document::new(Syntax::Json, &mut Props::default(), wanted)?;
    let mut endpoint = Endpoint::new(Method::POST, &url, document, props)?;
    endpoint.send_as("application/json");
    Ok(Arc::new(match Selection::take(props, "STREAM")? {
        Selection::Named(name) => {
            let select = format!("SELECT * FROM {}", backticked(&name).map_err(|outage| SettingError(outage.0))?);
            PeerSource { endpoint, select, is_whole_table: true }
        }
        Selection::Query(select) => PeerSource { endpoint, select, is_whole_table: false },
    }))
}

/// `None` for a value that SQL has no literal for.
fn literal(value: &Value) -> Option<String> {
    match value {
        Value::Str(text) => Some(format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))),
        Value::Bool(_) | Value::Int(_) | Value::Whole(_) | Value::Big(_) | Value::Float(_) => {
            Some(value.to_json().to_string())
        }
        _ => None,
    }
}

/// A condition that at least the rows under `keys` meet. It is empty where none can be written.
fn condition(columns: &[Text], keys: &[Key]) -> Result<String, Outage> {
    let mut sql = String::new();
    for (position, column) in columns.iter().enumerate() {
        if let Some(literals) = keys.iter().map(|key| literal(&key[position])).collect::<Option<Vec<_>>>() {
            let word = if sql.is_empty() { "WHERE" } else { "AND" };
            let _ = write!(sql, " {word} {} IN ({})", backticked(column)?, literals.join(", "));
        }
    }
    Ok(sql)
}

impl PeerSource {
    async fn query(&self, condition: &str, take: TakeRow<'_>) -> Result<(), Outage> {
        #[derive(Deserialize)]
        struct Answer<'a> {
            #[serde(borrow)]
            rows: Option<&'a RawValue>,
            message: Option<String>,
        }
        let body = json!({"sql": format!("{}{condition}", self.select)}).to_string();
        let (status, bytes) = self.endpoint.call(Some(body)).await?;
        match serde_json::from_slice(&bytes) {
            Ok(Answer { rows: Some(rows), .. }) if status.is_success() => {
                self.endpoint.document.read(rows.get().as_bytes(), take)
            }
            Ok(Answer { message: Some(message), .. }) => {
                Err(Outage(format!("the server answers {status}: {}", message.lines().next().unwrap_or_default())))
            }
            _ => Err(Outage(format!("the server answers {status}, and gives no `rows`"))),
        }
    }
}

impl RemoteSource for PeerSource {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(self.query("", take))
    }

    fn search<'a>(&'a self, columns: &'a [Text], keys: &'a [Key], take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            let condition = condition(columns, keys)?;
            let narrows = self.is_whole_table && condition.len() <= CONDITION_BYTES;
            self.query(if narrows { &condition } else { "" }, take).await
        })
    }
}

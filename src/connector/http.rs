//! Rows over HTTP: a document at a URL, or a table on another Brooklet.
//!
//! Invariant: no message from here quotes a URL or a header, which may hold a secret.

use std::error::Error;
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
use crate::data::{Key, Row, Text, Value};
use crate::settings::{Props, SettingError};
use crate::table::dictionary::{Outage, Reading, RemoteSource, Replies, Rows, TakeRow};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Well within the SQL that another Brooklet takes by default.
const REQUEST_BYTES: usize = 128 << 10;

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

#[derive(Deserialize)]
struct Answer<'a> {
    #[serde(borrow)]
    rows: Option<&'a RawValue>,
    /// The answers to the statements before the last.
    #[serde(borrow, default)]
    earlier: Vec<Answer<'a>>,
    message: Option<String>,
}

impl PeerSource {
    /// Calls `take` with the place of a statement and one of its rows.
    async fn query(
        &self,
        statements: &[String],
        take: &mut (dyn FnMut(usize, Row) -> Result<(), Outage> + Send),
    ) -> Result<(), Outage> {
        let (status, bytes) = self.endpoint.call(Some(json!({"sql": statements.join(";")}).to_string())).await?;
        let refusal = |why: &str| Outage(format!("the server answers {status}: {}", why.lines().next().unwrap_or("")));
        let last: Answer<'_> = serde_json::from_slice(&bytes).map_err(|_| refusal("not as Brooklet does"))?;
        if !status.is_success() || last.earlier.len() + 1 != statements.len() {
            return Err(refusal(last.message.as_deref().unwrap_or("not as Brooklet does")));
        }
        for (place, answer) in last.earlier.iter().chain([&last]).enumerate() {
            let rows = answer.rows.ok_or_else(|| refusal("it gives no `rows`"))?;
            self.endpoint.document.read(rows.get().as_bytes(), &mut |row| take(place, row))?;
        }
        Ok(())
    }

    /// A statement of its own for each key, because the other side answers those from its index.
    fn statement(&self, columns: &[Text], key: &Key) -> Option<String> {
        let test = |(column, value): (&Text, _)| Some(format!("{} = {}", backticked(column).ok()?, literal(value)?));
        let tests: Vec<_> = columns.iter().zip(key).map(test).collect::<Option<_>>()?;
        Some(format!("{} WHERE {}", self.select, tests.join(" AND "))).filter(|sql| sql.len() < REQUEST_BYTES)
    }
}

impl RemoteSource for PeerSource {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move { self.query(std::slice::from_ref(&self.select), &mut |_, row| take(row)).await })
    }

    fn fetch<'a>(&'a self, columns: &'a [Text], keys: &'a [Key]) -> Option<Replies<'a>> {
        let statements = keys.iter().map(|key| self.statement(columns, key).filter(|_| self.is_whole_table));
        let statements: Vec<String> = statements.collect::<Option<_>>()?;
        Some(Box::pin(async move {
            let per_request = REQUEST_BYTES / statements.iter().map(|sql| sql.len() + 1).max().unwrap_or(1);
            let mut found = vec![Rows::new(); keys.len()];
            for (statements, found) in statements.chunks(per_request).zip(found.chunks_mut(per_request)) {
                self.query(statements, &mut |place, row| {
                    found[place].push(row);
                    Ok(())
                })
                .await?;
            }
            Ok(found.into_iter().map(Ok).collect())
        }))
    }
}

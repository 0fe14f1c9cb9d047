//! Rows over HTTP, for joins: a document at a URL, or a table on another Brooklet.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use brooklet_core::clock::Clock;
use brooklet_core::data::{Key, Row, Text, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_table::dictionary::{Outage, Reading, RemoteSource, Replies, Rows, TakeRow};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use super::body::{Body, JSON};
use super::client::{Client, Redirects, Reply, Request};
use super::query::Query;
use super::target::fixed_url;
use super::template::no_fields;
use crate::document::{Document, Syntax};
use crate::headers::{fixed_headers, take_headers};
use brooklet_connector::ConnectorContext;
use brooklet_connector::lookup::{Built, Selection, Wanted, take_address};

/// Well within the SQL that another Brooklet takes by default.
const REQUEST_BYTES: usize = 128 << 10;
const SHOWN_REFUSAL: usize = 400;

struct Endpoint {
    client: Client,
    url: Url,
    headers: HeaderMap,
    document: Document,
    max_bytes: usize,
}

impl Endpoint {
    fn new(url: &str, document: Document, props: &mut Props, wanted: Wanted<'_>) -> Result<Self, SettingError> {
        let mut written = take_headers(props, "headers")?;
        let user = props.take::<String>("USER")?;
        let password = props.take::<String>("PASSWORD")?;
        if user.is_some() || password.is_some() {
            let login = format!("{}:{}", user.unwrap_or_default(), password.unwrap_or_default());
            written.push((AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login))));
        }
        Ok(Self {
            url: fixed_url(url)?,
            headers: fixed_headers(written)?,
            client: Client::take(props, Redirects::All)?,
            document,
            max_bytes: wanted.limits.document_bytes,
        })
    }

    async fn call(&self, method: Method, body: Option<Body>) -> Result<Reply, Outage> {
        let request = Request { method, url: self.url.clone(), headers: self.headers.clone(), body };
        self.client.send(request, self.max_bytes).await.map_err(Outage::new)
    }
}

/// A dictionary's `HTTP(…)`.
pub fn dictionary(props: &mut Props, wanted: Wanted<'_>) -> Built {
    Ok(Arc::new(Endpoint::new(
        &props.require::<String>("URL")?,
        Document::of_dictionary(props, wanted)?,
        props,
        wanted,
    )?))
}

impl RemoteSource for Endpoint {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move {
            let reply = self.call(Method::GET, None).await?;
            self.document.read(&reply.successful().and_then(|mut it| it.whole_body()).map_err(Outage::new)?, take)
        })
    }
}

struct PulledTable {
    query: Query,
    document: Document,
}

/// eKuiper's `TYPE="httppull"`.
pub fn table(datasource: &str, props: &mut Props, wanted: Wanted<'_>) -> Built {
    for name in ["interval", "incremental", "states"] {
        props.disregard(name, "a lookup table is read when it is joined, and not polled");
    }
    let Wanted { limits, zone, roots, .. } = wanted;
    let around = ConnectorContext { limits, zone, roots, clock: Clock::Wall, assignment: Default::default() };
    let mut query = Query::take(datasource, Method::GET, props, around)?;
    if let Some(name) = query.needs().first() {
        return Err(SettingError::about(
            "url",
            format!("a template reads `{name}`, but a lookup table's can read only an `oauth` token"),
        ));
    }
    // The table keeps the time itself.
    query.caller.client.timeout = None;
    Ok(Arc::new(PulledTable { query, document: Document::new(Syntax::Json, props, wanted)? }))
}

impl RemoteSource for PulledTable {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move { self.document.read(&self.query.ask(&no_fields()).await.map_err(Outage::new)?, take) })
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
pub fn peer(props: &mut Props, wanted: Wanted<'_>) -> Built {
    let (host, port) = take_address(props, 9081)?;
    let is_secure = props.take::<Json>("SECURE")?.is_some_and(|secure| secure == 1 || secure == true);
    let url = format!("{}://{host}:{port}/sql", if is_secure { "https" } else { "http" });
    let endpoint = Endpoint::new(&url, Document::new(Syntax::Json, &mut Props::default(), wanted)?, props, wanted)?;
    Ok(Arc::new(match Selection::take(props, "STREAM")? {
        Selection::Named(name) => {
            let select = format!("SELECT * FROM {}", backticked(&name).map_err(|outage| SettingError::new(outage.0))?);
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
        let body = JSON.of(json!({"sql": statements.join(";")}).to_string().as_bytes());
        let mut reply = self.endpoint.call(Method::POST, body).await?;
        let bytes = reply.whole_body().map_err(Outage::new)?;
        let status = reply.status;
        let refusal = |why: &str| {
            let first_line = why.lines().next().unwrap_or_default();
            Outage(format!("the server answers {status}: {}", reply.quote(first_line.as_bytes(), SHOWN_REFUSAL)))
        };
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

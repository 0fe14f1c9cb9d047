//! The write route of InfluxDB, and what its answers mean.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use brooklet_codec::influx::Precision;
use brooklet_connector::DeliveryError;
use brooklet_core::data::RowError;
use brooklet_core::settings::{Props, SettingError};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Method, Url};

use crate::http::{Client, HttpError, Redirects, Request};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
/// Of a reply. A longer one costs its connection, and nothing else.
const READ_BYTES: usize = 64 << 10;
const SHOWN_REPLY: usize = 300;

/// A version of InfluxDB's API.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Version {
    One,
    Two,
}

/// The database or bucket that a sink writes to.
pub struct Server {
    version: Version,
    client: Client,
    url: Url,
    headers: HeaderMap,
}

/// What a server has made of the points that it has looked at.
pub enum Answer {
    Written,
    /// At least one is at fault, or they are too many. The others may have been written.
    Refused(RowError),
}

impl Server {
    pub fn take(version: Version, precision: Precision, props: &mut Props) -> Result<Self, SettingError> {
        let mut url = take_url(props, if version == Version::One { "write" } else { "api/v2/write" })?;
        let mut query = Vec::new();
        let mut headers = HeaderMap::new();
        let authorization = match version {
            Version::One => {
                query.push(("db", props.require::<String>("database")?));
                take_login(props)?
            }
            Version::Two => {
                query.push(("org", props.require::<String>("org")?));
                query.push(("bucket", props.require::<String>("bucket")?));
                props.take::<String>("token")?.map(|token| format!("Token {}", token.trim()))
            }
        };
        query.push(("precision", version.name_of(precision).to_owned()));
        url.query_pairs_mut().extend_pairs(query);
        if let Some(authorization) = authorization {
            let value = HeaderValue::from_str(&authorization)
                .map_err(|_| SettingError::about("token", "`token` cannot hold a control character"))?;
            headers.insert(AUTHORIZATION, value);
        }
        Ok(Self { version, client: take_client(props)?, url, headers })
    }

    pub async fn write(&self, lines: String) -> Result<Answer, DeliveryError> {
        let request = Request {
            method: Method::POST,
            url: self.url.clone(),
            headers: self.headers.clone(),
            body: Some((HeaderValue::from_static("text/plain; charset=utf-8"), lines.into())),
        };
        let reply = self.client.send(request, READ_BYTES).await.map_err(|error| match error {
            HttpError::Connect(_) | HttpError::Setting(_) => DeliveryError::unreachable(error),
            _ => DeliveryError::failed(error),
        })?;
        let answer = |remedy: &str| match reply.quote(reply.body.trim_ascii(), SHOWN_REPLY) {
            text if text.is_empty() => format!("the server answers {}{remedy}", reply.status),
            text => format!("the server answers {} ({text}){remedy}", reply.status),
        };
        let pause = reply.retry_after();
        let error = match (reply.status.as_u16(), self.version) {
            // InfluxDB answers 204. A page comes from its user interface, or from a proxy's login.
            (200, _) if reply.body.trim_ascii_start().starts_with(b"<") => {
                DeliveryError::failed("the server answers with a web page; check `addr`")
            }
            (200..=299, _) => return Ok(Answer::Written),
            (400 | 413 | 422, _) => return Ok(Answer::Refused(RowError::new(answer("")))),
            (429 | 503 | 507, _) => DeliveryError::busy(answer("")),
            (401 | 403, Version::One) => DeliveryError::failed(answer("; check `username` and `password`")),
            (401 | 403, Version::Two) => DeliveryError::failed(answer("; check `token`")),
            (404, Version::One) => DeliveryError::failed(answer("; check `addr`, and create the `database`")),
            (404, Version::Two) => DeliveryError::failed(answer("; check `addr` and `org`, and create the `bucket`")),
            (300..=399, _) => DeliveryError::failed(answer("; set `addr` to where it has moved")),
            _ => DeliveryError::failed(answer("")),
        };
        Err(error.with_retry_after(pause))
    }
}

impl Version {
    fn name_of(self, precision: Precision) -> &'static str {
        match (precision, self) {
            (Precision::Seconds, _) => "s",
            (Precision::Millis, _) => "ms",
            // Version 1 does not know `us`.
            (Precision::Micros, Self::One) => "u",
            (Precision::Micros, Self::Two) => "us",
            (Precision::Nanos, _) => "ns",
        }
    }
}

/// Whether the server in `addr` is up. Both versions answer this without a login.
pub async fn ping(props: &mut Props) -> Result<(), SettingError> {
    let request = Request { method: Method::GET, url: take_url(props, "ping")?, headers: HeaderMap::new(), body: None };
    let client = take_client(props)?;
    let reply = client.send(request, READ_BYTES).await.map_err(SettingError::new)?;
    reply.successful().map(drop).map_err(SettingError::new)
}

/// `addr` may have a path of its own, for a server behind a proxy.
fn take_url(props: &mut Props, route: &str) -> Result<Url, SettingError> {
    let addr: String = props.require("addr")?;
    let url = Url::parse(&addr).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| SettingError::about("addr", "`addr` must be a URL such as http://influx:8086"))?;
    let path = format!("{}/{route}", url.path().trim_end_matches('/'));
    url.set_path(&path);
    Ok(url)
}

fn take_client(props: &mut Props) -> Result<Client, SettingError> {
    let mut client = Client::take(props, Redirects::Faithful)?;
    client.timeout = Some(props.take_or("timeout", DEFAULT_TIMEOUT)?).filter(|timeout| !timeout.is_zero());
    Ok(client)
}

/// The `Authorization` header of version 1.
fn take_login(props: &mut Props) -> Result<Option<String>, SettingError> {
    let username: Option<String> = props.take("username")?;
    let password: Option<String> = props.take("password")?;
    if username.is_none() && password.is_none() {
        return Ok(None);
    }
    let login = format!("{}:{}", username.unwrap_or_default(), password.unwrap_or_default());
    Ok(Some(format!("Basic {}", BASE64_STANDARD.encode(login))))
}

//! One request and its reply.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::body::Body;
use crate::connector::tls::{Tls, with_remedy};
use crate::settings::{Props, SettingError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MOST_REDIRECTS: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Redirects {
    All,
    /// Only those that repeat the request as it was, to the same server. Others would drop its body.
    Faithful,
}

pub struct Client {
    tls: Tls,
    redirects: Redirects,
    /// For a whole exchange.
    pub timeout: Option<Duration>,
    /// By whether they bypass a proxy and need root certificates. Each is built for its first request,
    /// because those certificates take time to load and memory to hold.
    pools: [[OnceCell<reqwest::Client>; 2]; 2],
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Body>,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Why `body` is only the start of it.
    pub cut: Option<Cut>,
}

pub enum Cut {
    TooLarge(usize),
    Broken(String),
}

impl Client {
    pub fn take(props: &mut Props, redirects: Redirects) -> Result<Self, SettingError> {
        Ok(Self { tls: Tls::take(props)?, redirects, timeout: None, pools: Default::default() })
    }

    /// An error says why there is no reply. Up to `most_bytes` of its body are read.
    pub async fn send(&self, request: Request, most_bytes: usize) -> Result<Reply, String> {
        let Request { method, url, mut headers, body } = request;
        let is_empty = body.as_ref().is_none_or(|(_, bytes)| bytes.is_empty());
        if is_empty && matches!(method, Method::POST | Method::PUT | Method::PATCH) {
            // Many servers refuse these methods without a length.
            headers.insert(CONTENT_LENGTH, 0.into());
        }
        let mut request = self.pool(&url).await?.request(method, url);
        if let Some((content_type, bytes)) = body {
            headers.entry(CONTENT_TYPE).or_insert(content_type);
            request = request.body(bytes);
        }
        let request = self.timeout.into_iter().fold(request.headers(headers), reqwest::RequestBuilder::timeout);
        let mut response = request.send().await.map_err(|error| self.cause(error))?;
        let mut body = Vec::new();
        let cut = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break None,
                Err(error) => break Some(Cut::Broken(self.cause(error))),
            }
            if body.len() > most_bytes {
                break Some(Cut::TooLarge(most_bytes));
            }
        };
        Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body, cut })
    }

    async fn pool(&self, url: &Url) -> Result<&reqwest::Client, String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let may_be_secure = url.scheme() == "https" || self.redirects == Redirects::All;
        let build = || async {
            let tls = self.tls.clone();
            let config = move || if may_be_secure { tls.client_config() } else { tls.unused_config() };
            let config = tokio::task::spawn_blocking(config).await.map_err(|error| error.to_string())?;
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(config.map_err(|error| error.0)?)
                .user_agent(concat!("brooklet/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(self.timeout.unwrap_or(CONNECT_TIMEOUT))
                // Small devices match header names by their case.
                .http1_title_case_headers()
                .referer(false)
                .redirect(match self.redirects {
                    Redirects::All => Policy::limited(MOST_REDIRECTS),
                    Redirects::Faithful => Policy::custom(|it| if is_faithful(&it) { it.follow() } else { it.stop() }),
                });
            if is_local { builder.no_proxy() } else { builder }.build().map_err(|error| self.cause(error))
        };
        self.pools[usize::from(is_local)][usize::from(may_be_secure)].get_or_try_init(build).await
    }

    fn cause(&self, error: reqwest::Error) -> String {
        if let Some(timeout) = self.timeout.filter(|_| error.is_timeout()) {
            return format!("the server does not answer within the `timeout` of {timeout:?}");
        }
        let error = error.without_url();
        let innermost = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        with_remedy(innermost.unwrap_or(&error))
    }
}

fn is_faithful(attempt: &Attempt<'_>) -> bool {
    matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
        && attempt.previous().len() <= MOST_REDIRECTS
        && attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin())
}

impl Reply {
    /// For `responseType` "body": a reply that is an object with a `code` has that for its real status.
    pub fn adopt_inner_status(&mut self) -> Result<(), String> {
        #[derive(Deserialize)]
        struct Inner {
            code: i64,
        }
        if self.status.is_success()
            && self.body.trim_ascii_start().starts_with(b"{")
            && let Ok(Inner { code }) = serde_json::from_slice(&self.body)
        {
            let status = u16::try_from(code).ok().and_then(|code| StatusCode::from_u16(code).ok());
            self.status = status.ok_or_else(|| format!("the reply's `code` is {code}"))?;
        }
        Ok(())
    }

    /// The body of a reply that was read up to `limits.document_bytes`.
    pub fn whole_body(self) -> Result<Vec<u8>, String> {
        match self.cut {
            None => Ok(self.body),
            Some(Cut::TooLarge(most)) => Err(format!("the reply is over {most} bytes; raise limits.document_bytes")),
            Some(Cut::Broken(cause)) => Err(cause),
        }
    }

    pub fn successful(self) -> Result<Self, String> {
        if self.status.is_success() { Ok(self) } else { Err(format!("the server answers {}", self.status)) }
    }
}

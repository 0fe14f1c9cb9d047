//! One request and its reply.

use std::error::Error;
use std::net::IpAddr;
use std::time::Duration;

use brooklet_codec::excerpt;
use brooklet_core::settings::{Props, SettingError};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, LOCATION};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::body::Body;
use super::credentials::Credentials;
use brooklet_connector::tls::{Tls, with_remedy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 10;

/// Which redirects are followed within the origin. None is followed out of it, since any header may be a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Redirects {
    All,
    /// Only those that repeat the request as it was. Others would drop its body.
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
    pub cut: Option<Interruption>,
    /// The credentials of the request, which the body may repeat.
    sent: Credentials,
}

pub enum Interruption {
    TooLarge(usize),
    Broken(String),
}

impl Client {
    pub fn take(props: &mut Props, redirects: Redirects) -> Result<Self, SettingError> {
        Ok(Self { tls: Tls::take(props)?, redirects, timeout: None, pools: Default::default() })
    }

    /// An error says why there is no reply. Up to `max_bytes` of its body are read.
    pub async fn send(&self, request: Request, max_bytes: usize) -> Result<Reply, String> {
        let Request { method, mut url, mut headers, body } = request;
        if self.tls.is_required() {
            url.set_scheme("https").map_err(|()| "the URL cannot be called with TLS")?;
        }
        let sent = Credentials { url: url.clone(), headers: headers.clone() };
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
                Err(error) => break Some(Interruption::Broken(self.cause(error))),
            }
            if body.len() > max_bytes {
                break Some(Interruption::TooLarge(max_bytes));
            }
        };
        Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body, cut, sent })
    }

    async fn pool(&self, url: &Url) -> Result<&reqwest::Client, String> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let is_secure = url.scheme() == "https";
        let redirects = self.redirects;
        let build = || async {
            let tls = self.tls.clone();
            let config = move || if is_secure { tls.client_config() } else { tls.unused_config() };
            let config = tokio::task::spawn_blocking(config).await.map_err(|error| error.to_string())?;
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(config.map_err(|error| error.to_string())?)
                .user_agent(concat!("brooklet/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(self.timeout.unwrap_or(CONNECT_TIMEOUT))
                // Small devices match header names by their case.
                .http1_title_case_headers()
                .referer(false)
                .redirect(Policy::custom(move |it| if redirects.follows(&it) { it.follow() } else { it.stop() }));
            if is_local { builder.no_proxy() } else { builder }.build().map_err(|error| self.cause(error))
        };
        self.pools[usize::from(is_local)][usize::from(is_secure)].get_or_try_init(build).await
    }

    fn cause(&self, error: reqwest::Error) -> String {
        if let Some(timeout) = self.timeout.filter(|_| error.is_timeout()) {
            return format!("the server does not answer within the `timeout` of {timeout:?}");
        }
        let error = error.without_url();
        if error.is_connect() {
            return with_remedy(&error);
        }
        let innermost = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        innermost.unwrap_or(&error).to_string()
    }
}

impl Redirects {
    fn follows(self, attempt: &Attempt<'_>) -> bool {
        let is_faithful = matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
        (is_faithful || self == Self::All)
            && attempt.previous().len() <= MAX_REDIRECTS
            && attempt.previous().iter().all(|earlier| earlier.origin() == attempt.url().origin())
    }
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

    /// Takes the body of a reply that was read up to `limits.document_bytes`.
    pub fn whole_body(&mut self) -> Result<Vec<u8>, String> {
        match self.cut.take() {
            None => Ok(std::mem::take(&mut self.body)),
            Some(Interruption::TooLarge(most)) => {
                Err(format!("the reply is over {most} bytes; raise limits.document_bytes"))
            }
            Some(Interruption::Broken(cause)) => Err(cause),
        }
    }

    pub fn successful(self) -> Result<Self, String> {
        if self.status.is_success() {
            return Ok(self);
        }
        let origin = self.sent.url.origin();
        let location = self.headers.get(LOCATION).and_then(|value| self.sent.url.join(value.to_str().ok()?).ok());
        match location.map(|url| url.origin()).filter(|_| self.status.is_redirection()) {
            Some(other) if other != origin => Err(format!(
                "the server answers {}, and redirects to {}, which is another origin; if you trust it, set the URL to it",
                self.status,
                other.ascii_serialization()
            )),
            Some(_) => Err(format!("the server answers {}, a redirect that is not followed", self.status)),
            None => Err(format!("the server answers {}", self.status)),
        }
    }

    /// The start of a text from this reply, without the credentials of its request.
    pub fn quote(&self, text: &[u8], max_bytes: usize) -> String {
        excerpt(self.sent.remove_from(&String::from_utf8_lossy(text)).as_bytes(), max_bytes)
    }
}

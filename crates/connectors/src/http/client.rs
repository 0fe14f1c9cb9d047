//! One request and its reply.

use std::net::IpAddr;
use std::time::Duration;

use brooklet_codec::excerpt;
use brooklet_connector::{Tls, dial};
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::tasks;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Method, StatusCode, Url};
use serde::Deserialize;
use tokio::sync::OnceCell;

use super::body::Body;
use super::credentials::Credentials;
use super::encoding::Decompression;
use super::error::HttpError;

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
    pub decompression: Decompression,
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
    /// Why `body` is only the start of it, or is still compressed.
    pub cut: Option<HttpError>,
    /// The credentials of the request, which the body may repeat.
    sent: Credentials,
}

/// Looks names up with the kit, whose lookup outlasts a request that times out and then serves the next.
struct KitResolver;

impl Resolve for KitResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move { Ok(Box::new(dial::resolve(name.as_str(), 0).await?.into_iter()) as Addrs) })
    }
}

impl Client {
    pub fn take(props: &mut Props, redirects: Redirects) -> Result<Self, SettingError> {
        Ok(Self {
            tls: Tls::take(props)?,
            redirects,
            timeout: None,
            decompression: Decompression::AsLabelled,
            pools: Default::default(),
        })
    }

    /// An error says why there is no reply. Up to `max_bytes` of its body are read.
    pub async fn send(&self, request: Request, max_bytes: usize) -> Result<Reply, HttpError> {
        let Request { method, mut url, mut headers, body } = request;
        if self.tls.is_required() {
            url.set_scheme("https").map_err(|()| SettingError::new("the URL cannot be called with TLS"))?;
        }
        let sent = Credentials { url: url.clone(), headers: headers.clone() };
        if let Some(codings) = self.decompression.offer() {
            headers.entry(ACCEPT_ENCODING).or_insert(codings);
        }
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
                Ok(None) => break self.decompression.apply(response.headers(), &mut body, max_bytes).err(),
                Err(error) => break Some(self.cause(error)),
            }
            if body.len() > max_bytes {
                break Some(HttpError::TooLarge(max_bytes));
            }
        };
        Ok(Reply { status: response.status(), headers: std::mem::take(response.headers_mut()), body, cut, sent })
    }

    async fn pool(&self, url: &Url) -> Result<&reqwest::Client, HttpError> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let is_secure = url.scheme() == "https";
        let redirects = self.redirects;
        let build = || async {
            let tls = self.tls.clone();
            let config = move || if is_secure { tls.client_config() } else { tls.unused_config() };
            let config = tasks::spawn_blocking(config).await.map_err(SettingError::new)?;
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(config?)
                .user_agent(concat!("brooklet/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(self.timeout.unwrap_or(dial::STEP_TIMEOUT))
                .dns_resolver(KitResolver)
                // Small devices match header names by their case.
                .http1_title_case_headers()
                .referer(false)
                .redirect(Policy::custom(move |it| if redirects.follows(&it) { it.follow() } else { it.stop() }));
            if is_local { builder.no_proxy() } else { builder }.build().map_err(|error| self.cause(error))
        };
        self.pools[usize::from(is_local)][usize::from(is_secure)].get_or_try_init(build).await
    }

    fn cause(&self, error: reqwest::Error) -> HttpError {
        match self.timeout {
            Some(timeout) if error.is_timeout() => HttpError::Timeout(timeout),
            _ if error.is_connect() => HttpError::Connect(error.without_url()),
            _ => HttpError::Exchange(error.without_url()),
        }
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
    pub fn adopt_inner_status(&mut self) -> Result<(), HttpError> {
        #[derive(Deserialize)]
        struct Inner {
            code: i64,
        }
        if self.status.is_success()
            && self.body.trim_ascii_start().starts_with(b"{")
            && let Ok(Inner { code }) = serde_json::from_slice(&self.body)
        {
            let status = u16::try_from(code).ok().and_then(|code| StatusCode::from_u16(code).ok());
            self.status = status.ok_or(HttpError::InnerCode(code))?;
        }
        Ok(())
    }

    /// Takes the body of a reply that was read up to `limits.document_bytes`.
    pub fn whole_body(&mut self) -> Result<Vec<u8>, HttpError> {
        self.cut.take().map_or_else(|| Ok(std::mem::take(&mut self.body)), Err)
    }

    pub fn successful(self) -> Result<Self, HttpError> {
        if self.status.is_success() {
            return Ok(self);
        }
        let origin = self.sent.url.origin();
        let location = self.headers.get(LOCATION).and_then(|value| self.sent.url.join(value.to_str().ok()?).ok());
        match location.map(|url| url.origin()).filter(|_| self.status.is_redirection()) {
            Some(other) if other != origin => {
                Err(HttpError::ForeignRedirect { status: self.status, origin: other.ascii_serialization() })
            }
            Some(_) => Err(HttpError::Redirect(self.status)),
            None => Err(HttpError::Status(self.status)),
        }
    }

    /// How long the server asks to be left alone.
    pub fn retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        text.parse().ok().map(Duration::from_secs).or_else(|| {
            let time = jiff::fmt::rfc2822::parse(text).ok()?.timestamp();
            time.duration_since(jiff::Timestamp::now()).try_into().ok()
        })
    }

    /// The start of a text from this reply, without the credentials of its request.
    pub fn quote(&self, text: &[u8], max_bytes: usize) -> String {
        excerpt(self.sent.remove_from(&String::from_utf8_lossy(text)).as_bytes(), max_bytes)
    }
}

//! What the rest sink and httppull share: TLS, `timeout`, `oauth` and `responseType`.

use std::time::Duration;

use brooklet_core::data::Row;
use brooklet_core::settings::{Props, SettingError};
use reqwest::{Method, StatusCode};

use super::client::{Client, Interruption, Redirects, Reply, Request};
use super::oauth::OAuth;
use super::target::Target;
use super::template::no_fields;
use brooklet_connector::ConnectorContext;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Caller {
    pub client: Client,
    oauth: Option<OAuth>,
    has_inner_status: bool,
}

pub enum Failure {
    /// It may work later.
    Transient(String),
    /// This request will never work.
    Permanent(String),
}

impl Failure {
    pub fn reason(self) -> String {
        let (Self::Transient(reason) | Self::Permanent(reason)) = self;
        reason
    }
}

/// Whether the server in `url` answers at all. It is asked for its root, where a request changes nothing.
pub async fn probe(props: &mut Props) -> Result<(), SettingError> {
    let mut url = Target::new(&props.require::<String>("url")?)?.url("/").map_err(SettingError::new)?;
    url.set_path("/");
    url.set_query(None);
    let mut client = Client::take(props, Redirects::Faithful)?;
    client.timeout = Some(DEFAULT_TIMEOUT);
    let request = Request { method: Method::HEAD, url, headers: Default::default(), body: None };
    client.send(request, 0).await.map(drop).map_err(SettingError::new)
}

impl Caller {
    pub fn take(props: &mut Props, redirects: Redirects, around: ConnectorContext<'_>) -> Result<Self, SettingError> {
        let mut client = Client::take(props, redirects)?;
        client.timeout = Some(props.take_or("timeout", DEFAULT_TIMEOUT)?).filter(|timeout| !timeout.is_zero());
        let has_inner_status = props.take_choice("responseType", &[("code", false), ("body", true)])?.unwrap_or(false);
        Ok(Self { client, oauth: OAuth::take(props, around)?, has_inner_status })
    }

    pub fn has_oauth(&self) -> bool {
        self.oauth.is_some()
    }

    /// `request` is given the token's fields. If an old token is refused, it is asked again with a new one.
    pub async fn call(
        &self,
        request: impl Fn(&Row) -> Result<Request, String>,
        max_bytes: usize,
    ) -> Result<Reply, Failure> {
        let Some(oauth) = &self.oauth else { return self.exchange(request(&no_fields()), max_bytes).await };
        let mut is_last_try = false;
        loop {
            let (token, is_new) = oauth.token(&self.client).await.map_err(Failure::Transient)?;
            let reply = self.exchange(request(&token), max_bytes).await?;
            if reply.status != StatusCode::UNAUTHORIZED || is_new || is_last_try {
                return Ok(reply);
            }
            oauth.expire().await;
            is_last_try = true;
        }
    }

    async fn exchange(&self, request: Result<Request, String>, max_bytes: usize) -> Result<Reply, Failure> {
        let request = request.map_err(Failure::Permanent)?;
        let mut reply = self.client.send(request, max_bytes).await.map_err(Failure::Transient)?;
        match &reply.cut {
            _ if !self.has_inner_status => {}
            Some(Interruption::Broken(cause)) => return Err(Failure::Transient(cause.clone())),
            _ => reply.adopt_inner_status().map_err(Failure::Permanent)?,
        }
        Ok(reply)
    }
}

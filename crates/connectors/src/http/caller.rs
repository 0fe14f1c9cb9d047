//! What the rest sink and httppull share: TLS, `timeout`, `oauth` and `responseType`.

use std::time::Duration;

use brooklet_core::data::{Row, RowError};
use brooklet_core::settings::{Props, SettingError};
use reqwest::{Method, StatusCode};

use super::client::{Client, Redirects, Reply, Request};
use super::error::HttpError;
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
        request: impl Fn(&Row) -> Result<Request, RowError>,
        max_bytes: usize,
    ) -> Result<Reply, HttpError> {
        let Some(oauth) = &self.oauth else { return self.exchange(request(&no_fields()), max_bytes).await };
        let mut is_last_try = false;
        loop {
            let (token, is_new) = oauth.token(&self.client).await?;
            let reply = self.exchange(request(&token), max_bytes).await?;
            if reply.status != StatusCode::UNAUTHORIZED || is_new || is_last_try {
                return Ok(reply);
            }
            oauth.expire().await;
            is_last_try = true;
        }
    }

    async fn exchange(&self, request: Result<Request, RowError>, max_bytes: usize) -> Result<Reply, HttpError> {
        let mut reply = self.client.send(request?, max_bytes).await?;
        if self.has_inner_status {
            // The status may lie in the part of the body that did not come.
            if let Some(error) = reply.cut.take_if(|cut| !matches!(cut, HttpError::TooLarge(_))) {
                return Err(error);
            }
            reply.adopt_inner_status()?;
        }
        Ok(reply)
    }
}

//! The `oauth` property: a login whose reply has the fields that later requests put in their headers.
//!
//! Invariant: a token is kept only in memory, and is renewed only when a request needs it.

use std::time::Duration;

use brooklet_core::data::Row;
use brooklet_core::settings::{Props, SettingError};
use reqwest::{Method, Url};
use serde_json::{Map, Value as Json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::body::JSON;
use super::client::{Client, Request};
use super::error::HttpError;
use super::target::fixed_url;
use super::template::{Headers, PropertyTemplate, no_fields, overlaid};
use crate::headers::take_headers;
use brooklet_connector::ConnectorContext;

const REPLY_BYTES: usize = 1 << 20;
/// Keeps a server's "never" from overflowing the clock.
const MAX_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

pub struct OAuth {
    access: Grant,
    refresh: Option<Grant>,
    /// In seconds.
    expire: PropertyTemplate,
    /// Held during a renewal, so that requests at the same time share one.
    token: Mutex<Option<Token>>,
}

struct Grant {
    url: Url,
    headers: Headers,
    body: PropertyTemplate,
}

struct Token {
    fields: Row,
    /// `None` for one that lasts until it is refused.
    term: Option<Term>,
}

#[derive(Clone, Copy)]
struct Term {
    renewal: Instant,
    end: Instant,
}

fn section(props: &mut Props, name: &'static str) -> Result<Props, SettingError> {
    match props.take::<Json>(name)? {
        None => Ok(Props::default()),
        Some(Json::Object(members)) => Ok(Props::new(&members)),
        Some(_) => Err(SettingError::about(name, format!("`{name}` must be an object"))),
    }
}

impl Grant {
    /// `None` without a `url`: eKuiper's manager saves every section, filled in or not.
    fn take(props: &mut Props, around: ConnectorContext<'_>) -> Result<Option<Self>, SettingError> {
        let Some(url) = props.take::<String>("url")? else {
            ["headers", "body"].into_iter().for_each(|name| props.disregard(name, "there is no `url`"));
            return Ok(None);
        };
        Ok(Some(Self {
            url: fixed_url(&url)?,
            headers: Headers::new(take_headers(props, "headers")?, around)?,
            body: PropertyTemplate::take_body(props, around)?,
        }))
    }

    /// Returns `known` with the reply's fields laid over it, since a refresh need not repeat them all.
    async fn call(&self, client: &Client, known: &Row) -> Result<Row, HttpError> {
        let headers = self.headers.render(known)?;
        let body = JSON.of(self.body.render(known)?.as_bytes());
        let request = Request { method: Method::POST, url: self.url.clone(), headers, body };
        let body = client.send(request, REPLY_BYTES).await?.successful()?.body;
        let fields: Map<String, Json> = serde_json::from_slice(&body).map_err(|_| HttpError::NotAnObject)?;
        Ok(overlaid(known, &Row::from_json(&fields)))
    }
}

impl OAuth {
    pub fn take(props: &mut Props, around: ConnectorContext<'_>) -> Result<Option<Self>, SettingError> {
        let mut oauth = section(props, "oauth")?;
        let mut access = section(&mut oauth, "access")?;
        let mut refresh = section(&mut oauth, "refresh")?;
        let within = |place: &'static str| move |error: SettingError| error.in_property(place);
        let expire = take_expire(&mut access, around).map_err(within("oauth.access"))?;
        let grants = (
            Grant::take(&mut access, around).map_err(within("oauth.access"))?,
            Grant::take(&mut refresh, around).map_err(within("oauth.refresh"))?,
        );
        for (place, rest) in [("oauth", oauth), ("oauth.access", access), ("oauth.refresh", refresh)] {
            props.absorb(place, rest);
        }
        match grants {
            (Some(access), refresh) => Ok(Some(Self { access, refresh, expire, token: Mutex::default() })),
            (None, Some(_)) => {
                Err(SettingError::about("oauth.refresh", "`oauth.refresh` needs `oauth.access`, with a `url`"))
            }
            (None, None) => Ok(None),
        }
    }

    /// The fields of a token that is good as far as is known, and whether it was got just now.
    pub async fn token(&self, client: &Client) -> Result<(Row, bool), HttpError> {
        let mut held = self.token.lock().await;
        if let Some(token) = held.as_ref().filter(|it| it.term.is_none_or(|term| Instant::now() < term.renewal)) {
            return Ok((token.fields.clone(), false));
        }
        let asked = Instant::now();
        match (self.renew(client, held.as_ref().map(|token| &token.fields)).await, &mut *held) {
            (Ok(fields), held) => {
                let term = self.life(&fields).map(|life| Term { renewal: asked + life / 2, end: asked + life });
                *held = Some(Token { fields: fields.clone(), term });
                Ok((fields, true))
            }
            (Err(_), Some(Token { fields, term: Some(term) })) if Instant::now() < term.end => {
                term.renewal = Instant::now() + term.end.duration_since(Instant::now()) / 2;
                Ok((fields.clone(), false))
            }
            (Err(cause), _) => Err(HttpError::Token(cause.into())),
        }
    }

    /// The server has turned the token down.
    pub async fn expire(&self) {
        if let Some(token) = &mut *self.token.lock().await {
            token.term = Some(Term { renewal: Instant::now(), end: Instant::now() });
        }
    }

    async fn renew(&self, client: &Client, old: Option<&Row>) -> Result<Row, HttpError> {
        if let Some((refresh, old)) = self.refresh.as_ref().zip(old)
            && let Ok(fields) = refresh.call(client, old).await
        {
            return Ok(fields);
        }
        self.access.call(client, &no_fields()).await
    }

    fn life(&self, fields: &Row) -> Option<Duration> {
        let seconds: f64 = self.expire.render(fields).ok()?.trim().parse().ok()?;
        Duration::try_from_secs_f64(seconds).ok().filter(|life| !life.is_zero()).map(|life| life.min(MAX_LIFETIME))
    }
}

fn take_expire(access: &mut Props, around: ConnectorContext<'_>) -> Result<PropertyTemplate, SettingError> {
    match PropertyTemplate::new("expire", access.take_or("expire", "{{.expires_in}}".to_owned())?, around)? {
        PropertyTemplate::Fixed(text) if !text.trim().parse().is_ok_and(|seconds: f64| seconds >= 0.0) => Err(
            SettingError::about("expire", format!("`expire` must be a number of seconds or a template, not {text:?}")),
        ),
        expire => Ok(expire),
    }
}

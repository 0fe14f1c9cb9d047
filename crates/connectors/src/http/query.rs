//! The request that an httppull stream or lookup table makes, again and again.

use brooklet_codec::compression::Compression;
use brooklet_codec::url_flaw;
use brooklet_core::data::{Row, RowError, Text};
use brooklet_core::settings::{Props, SettingError};
use reqwest::header::{ACCEPT, HeaderValue};
use reqwest::{Method, StatusCode};

use super::body::{BODY_TYPES, BodyType, METHODS};
use super::caller::Caller;
use super::client::{Redirects, Request};
use super::encoding::Decompression;
use super::error::HttpError;
use super::target::Target;
use super::template::{Headers, PropertyTemplate, overlaid};
use crate::headers::take_headers;
use brooklet_connector::ConnectorContext;

pub struct Query {
    pub caller: Caller,
    method: Method,
    is_method_assumed: bool,
    target: Target,
    path: PropertyTemplate,
    headers: Headers,
    body_type: BodyType,
    body: PropertyTemplate,
    max_bytes: usize,
}

impl Query {
    pub fn take(
        datasource: &str,
        usual_method: Method,
        props: &mut Props,
        around: ConnectorContext<'_>,
    ) -> Result<Self, SettingError> {
        let named = props.take_choice("method", METHODS)?;
        let is_method_assumed = named.is_none();
        let method = named.unwrap_or(usual_method);
        let target = Target::new(&(props.require::<String>("url")? + datasource))?;
        let body_type = props.take_choice("bodyType", BODY_TYPES)?.unwrap_or(BodyType::usual_for(&method));
        match body_type {
            BodyType::FormData => {
                return Err(SettingError::about("bodyType", "`bodyType` formdata is for the rest sink; use form"));
            }
            BodyType::None => {
                props.disregard("body", "the request has none; set `bodyType`, or a `method` such as post")
            }
            BodyType::Plain(_) => {}
        }
        let mut caller = Caller::take(props, Redirects::All, around)?;
        if let Some(method) = Compression::take(props, "compression")? {
            caller.client.decompression = Decompression::Always(method);
        }
        Ok(Self {
            caller,
            path: PropertyTemplate::new("url", target.template().unwrap_or_default().to_owned(), around)?.for_url(),
            headers: Headers::new(take_headers(props, "headers")?, around)?,
            body: PropertyTemplate::take_body(props, around)?,
            max_bytes: around.limits.document_bytes,
            method,
            is_method_assumed,
            target,
            body_type,
        })
    }

    /// The fields that its templates name, and that no token may give.
    pub fn needs(&self) -> Vec<Text> {
        let names = self.path.reads().into_iter().chain(self.headers.reads()).chain(self.body.reads());
        names.filter(|_| !self.caller.has_oauth()).collect()
    }

    /// The body of a good reply. The templates read `fields` and the token.
    pub async fn ask(&self, fields: &Row) -> Result<Vec<u8>, HttpError> {
        let request = |token: &Row| self.request(&overlaid(fields, token));
        let reply = self.caller.call(request, self.max_bytes).await?;
        match reply.status {
            status @ (StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED)
                if self.is_method_assumed =>
            {
                Err(HttpError::AssumedMethod { status, method: self.method.clone() })
            }
            _ => reply.successful()?.whole_body(),
        }
    }

    fn request(&self, fields: &Row) -> Result<Request, RowError> {
        let path = self.path.render(fields)?;
        if let Some(flaw) = url_flaw(&path) {
            return Err(RowError::new(format_args!("the rendered `url` {flaw}")));
        }
        let mut headers = self.headers.render(fields)?;
        headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json, */*;q=0.5"));
        let body = self.body_type.of(self.body.render(fields)?.as_bytes());
        Ok(Request { method: self.method.clone(), url: self.target.url(&path)?, headers, body })
    }
}

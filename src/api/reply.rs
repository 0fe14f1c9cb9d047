//! Request bodies, and replies in eKuiper's forms.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use brooklet_core::memory::Account;
use brooklet_core::secrets::hide_secrets;
use brooklet_engine::EngineError;
use futures_util::TryStreamExt;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::Api;

const UNCLASSIFIED: u16 = 1000;
const NOT_FOUND: u16 = 1002;
const IO: u16 = 1003;
const STATEMENT: u16 = 3000;

pub type Reply<T = Response> = Result<T, ApiError>;

pub struct ApiError {
    status: StatusCode,
    code: u16,
    message: String,
}

impl ApiError {
    pub fn bad(message: String) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code: UNCLASSIFIED, message }
    }

    pub fn not_found(message: String) -> Self {
        Self { status: StatusCode::NOT_FOUND, code: NOT_FOUND, message }
    }

    /// For the routes on which eKuiper answers 400 for a missing stream or table too.
    pub fn statement(error: EngineError) -> Self {
        match error {
            EngineError::NotFound(message) => EngineError::statement(message).into(),
            other => other.into(),
        }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }
}

impl From<EngineError> for ApiError {
    fn from(error: EngineError) -> Self {
        let (status, code) = match error {
            EngineError::NotFound(_) => (StatusCode::NOT_FOUND, NOT_FOUND),
            EngineError::Relation(_) | EngineError::InvalidStatement(_) => (StatusCode::BAD_REQUEST, STATEMENT),
            EngineError::Rule(_) | EngineError::Resource(_) | EngineError::InvalidRule(_) | EngineError::Panic(_) => {
                (StatusCode::BAD_REQUEST, UNCLASSIFIED)
            }
            EngineError::Store(_) => (StatusCode::INTERNAL_SERVER_ERROR, IO),
            EngineError::ShuttingDown => (StatusCode::SERVICE_UNAVAILABLE, UNCLASSIFIED),
        };
        let status = if error.is_server_fault() { StatusCode::INTERNAL_SERVER_ERROR } else { status };
        Self { status, code, message: error.to_string() }
    }
}

/// Why a request was refused.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub struct ErrorBody<'a> {
    /// eKuiper's code for the kind of error.
    error: u16,
    /// The cause and the remedy.
    message: &'a str,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = json!(ErrorBody { error: self.code, message: &hide_secrets(&self.message) });
        (self.status, format!("{body}\n")).into_response()
    }
}

pub fn json_text(text: String) -> Response {
    ([(CONTENT_TYPE, "application/json")], text).into_response()
}

pub fn json(value: &impl Serialize) -> Response {
    json_or_failure(serde_json::to_string(value))
}

fn json_or_failure(written: serde_json::Result<String>) -> Response {
    match written {
        Ok(text) => json_text(text),
        Err(error) => ApiError::bad(format!("the reply cannot be written as JSON: {error}")).into_response(),
    }
}

/// A request's body, which counts against the memory budget for as long as it is held.
struct CountedBody {
    bytes: Vec<u8>,
    _memory: Account,
}

impl AsRef<[u8]> for CountedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct RawBody(pub Bytes);

impl FromRequest<Api> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Reply<Self> {
        let limit = api.engine.limits().document_bytes;
        let unreadable = |cause: &dyn std::fmt::Display| {
            ApiError::bad(format!(
                "the body cannot be read ({cause}); it may hold up to `limits.document_bytes` ({limit})"
            ))
        };
        let memory = api.engine.memory().account();
        let mut chunks = request.into_body().into_data_stream();
        let mut bytes = Vec::new();
        while let Some(chunk) = chunks.try_next().await.map_err(|error| unreadable(&error))? {
            let length = bytes.len() + chunk.len();
            if length > limit {
                return Err(unreadable(&"length limit exceeded"));
            }
            memory.grow_to(length).map_err(|shortage| ApiError::bad(shortage.to_string()))?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(Self(Bytes::from_owner(CountedBody { bytes, _memory: memory })))
    }
}

/// The body as text, whatever the request says its type is.
pub struct TextBody(pub String);

impl FromRequest<Api> for TextBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Reply<Self> {
        /// What one value of JSON, or one item of an SQL list, takes once it is parsed.
        const PARSED_VALUE_BYTES: usize = 96;
        let RawBody(bytes) = RawBody::from_request(request, api).await?;
        let values = memchr::memchr3_iter(b',', b'[', b'{', &bytes).count();
        let parsed = api.engine.memory().account().grow_to(bytes.len() + values * PARSED_VALUE_BYTES);
        parsed.map_err(|shortage| ApiError::bad(shortage.to_string()))?;
        let text =
            std::str::from_utf8(&bytes).map_err(|error| ApiError::bad(format!("the body must be UTF-8: {error}")))?;
        Ok(Self(text.trim_start_matches('\u{feff}').to_owned()))
    }
}

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<Api> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Api) -> Reply<Self> {
        let TextBody(text) = TextBody::from_request(request, api).await?;
        serde_json::from_str(&text)
            .map(Self)
            .map_err(|error| ApiError::bad(format!("the body is not the JSON that this route takes: {error}")))
    }
}

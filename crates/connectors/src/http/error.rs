//! Why a call over HTTP gave nothing of use. No text here quotes a URL's path or a header's value.

use std::error::Error;
use std::io;
use std::time::Duration;

use brooklet_connector::tls::with_remedy;
use brooklet_core::data::RowError;
use brooklet_core::settings::SettingError;
use reqwest::{Method, StatusCode};

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    /// The request cannot be made from the values that it was given.
    #[error(transparent)]
    Request(#[from] RowError),
    #[error(transparent)]
    Setting(#[from] SettingError),
    #[error("{}", with_remedy(.0))]
    Connect(reqwest::Error),
    #[error("the server does not answer within the `timeout` of {0:?}")]
    Timeout(Duration),
    /// The connection broke, or the other side does not speak HTTP.
    #[error("{}", innermost(.0))]
    Exchange(reqwest::Error),
    #[error("the reply is over {0} bytes; raise limits.document_bytes")]
    TooLarge(usize),
    #[error("the reply's `Content-Encoding` cannot be undone: {0}")]
    Encoding(io::Error),
    #[error("the server answers {0}")]
    Status(StatusCode),
    #[error("the server answers {status}; `method` is {method} unless it is set")]
    AssumedMethod { status: StatusCode, method: Method },
    #[error("the server answers {0}, a redirect that is not followed")]
    Redirect(StatusCode),
    #[error(
        "the server answers {status}, and redirects to {origin}, which is another origin; if you trust it, set the URL to it"
    )]
    ForeignRedirect { status: StatusCode, origin: String },
    /// With `responseType` "body", a code that is no status.
    #[error("the reply's `code` is {0}")]
    InnerCode(i64),
    #[error("the reply is not a JSON object")]
    NotAnObject,
    #[error("`oauth` gets no token: {0}")]
    Token(Box<HttpError>),
}

fn innermost(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

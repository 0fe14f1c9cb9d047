//! `GET /openapi.json`.
//!
//! The document is served from a file, because the code that makes it is four times as large. A test makes it anew from
//! the table of routes, so that the file cannot fall behind.

#[cfg(test)]
pub mod generate;

use axum::response::Response;

use super::reply;

pub async fn serve() -> Response {
    reply::json_text(include_str!("document.json").to_owned())
}

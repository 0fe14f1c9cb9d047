//! Undoes the `Content-Encoding` of a reply.

use std::io::{self, Read};

use brooklet_codec::compression::Compression;
use reqwest::header::{CONTENT_ENCODING, HeaderMap, HeaderValue};

use super::error::HttpError;

/// What is done with a reply that has a `Content-Encoding`.
#[derive(Clone, Copy)]
pub enum Decompression {
    AsLabelled,
    /// By this method, whatever the label says.
    Always(Compression),
    /// Nothing, since the stream's own `decompression` undoes it.
    Never,
}

impl Decompression {
    /// The `Accept-Encoding` of a request.
    pub fn offer(self) -> Option<HeaderValue> {
        let coding = match self {
            Self::AsLabelled => Compression::Gzip.content_coding(),
            Self::Always(method) => method.content_coding(),
            Self::Never => None,
        };
        coding.map(HeaderValue::from_static)
    }

    /// Fails once the body has expanded to more than `max_bytes`.
    pub fn apply(self, headers: &HeaderMap, body: &mut Vec<u8>, max_bytes: usize) -> Result<(), HttpError> {
        if body.is_empty() || !headers.contains_key(CONTENT_ENCODING) {
            return Ok(());
        }
        let methods = match self {
            Self::AsLabelled => labelled_methods(headers).map_err(HttpError::Encoding)?,
            Self::Always(method) => vec![method],
            Self::Never => Vec::new(),
        };
        for method in methods.into_iter().rev() {
            let mut plain = Vec::new();
            let reader = method.reader(&body[..]).map_err(HttpError::Encoding)?;
            reader.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut plain).map_err(HttpError::Encoding)?;
            if plain.len() > max_bytes {
                return Err(HttpError::TooLarge(max_bytes));
            }
            *body = plain;
        }
        Ok(())
    }
}

/// In the order in which the server applied them.
fn labelled_methods(headers: &HeaderMap) -> io::Result<Vec<Compression>> {
    let labels = headers.get_all(CONTENT_ENCODING).iter().filter_map(|value| value.to_str().ok());
    let mut methods = Vec::new();
    for label in labels.flat_map(|list| list.split(',')) {
        match label.trim().to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => methods.push(Compression::Gzip),
            "deflate" => methods.push(Compression::Zlib),
            "zstd" => methods.push(Compression::Zstd),
            name @ ("br" | "compress") => {
                return Err(io::Error::other(format!("`{name}` is not supported; have the server use gzip")));
            }
            // Besides `identity`, small devices put their character set here.
            _ => {}
        }
    }
    Ok(methods)
}

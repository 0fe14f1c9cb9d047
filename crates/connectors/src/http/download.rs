//! A document at a URL, for an import.

use brooklet_core::settings::{Props, SettingError};
use reqwest::{Method, Url};

use super::client::{Client, Redirects, Request};
use super::error::HttpError;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

pub async fn download(url: &str, max_bytes: usize) -> Result<Vec<u8>, HttpError> {
    let url = Url::parse(url).map_err(|error| SettingError::new(format!("it is not a URL: {error}")))?;
    let mut client = Client::take(&mut Props::default(), Redirects::All)?;
    client.timeout = Some(TIMEOUT);
    let request = Request { method: Method::GET, url, headers: Default::default(), body: None };
    client.send(request, max_bytes).await?.successful()?.whole_body()
}

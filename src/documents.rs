//! The text that a request names by its address, in place of sending it.

use super::error::{EngineError, Result};
use super::rule_files::read_text;
use super::{Core, Engine, blocking};

impl Core {
    /// The text at a `file://` address inside the folders that connectors may read. Blocking.
    pub(super) fn read_location(&self, location: &str) -> Result<String> {
        let path = location.strip_prefix("file://").ok_or_else(|| {
            EngineError::Invalid(format!("{location:?} is not a file:// address; send the text as `content`"))
        })?;
        let path = self.file_roots.resolve(path.as_ref()).map_err(EngineError::invalid)?;
        let text = read_text(&path, self.settings.limits.document_bytes);
        text.map_err(|error| EngineError::Invalid(format!("{}: {error}", path.display())))
    }
}

impl Engine {
    /// Reads a URL, or a file inside the folders that connectors may read.
    pub async fn read_document(&self, location: &str) -> Result<String> {
        let limit = self.limits().document_bytes;
        let download = self.core.connectors.all().find_map(|connector| connector.download(location, limit));
        if let Some(download) = download {
            let bytes = download.await;
            let text = bytes.and_then(|bytes| super::rule_files::read_text_from(&bytes[..], limit));
            return text.map_err(|reason| EngineError::Invalid(format!("the `file` cannot be fetched: {reason}")));
        }
        let (core, location) = (self.core.clone(), location.to_owned());
        blocking(move || core.read_location(&location)).await
    }
}

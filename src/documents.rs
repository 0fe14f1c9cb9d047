//! The text that a request names by its address, in place of sending it.

use brooklet_core::diagnostic::Diagnostic;
use brooklet_engine::{Engine, EngineError, Planner, Result, blocking};

use crate::rule_files::read_text;

/// The text at a `file://` address inside the folders that connectors may read. Blocking.
pub fn read_location(planner: &Planner, location: &str) -> Result<String> {
    let path = location.strip_prefix("file://").ok_or_else(|| {
        EngineError::invalid(format!("{location:?} is not a file:// address; send the text as `content`"))
    })?;
    let path = planner.file_roots().resolve(path.as_ref()).map_err(EngineError::invalid)?;
    let text = read_text(&path, planner.settings().limits.document_bytes);
    text.map_err(|error| EngineError::invalid(format!("{}: {error}", path.display())))
}

/// Reads a URL, or a file inside the folders that connectors may read.
pub async fn read_document(engine: &Engine, location: &str) -> Result<String> {
    let limit = engine.limits().document_bytes;
    let download = engine.planner().connectors().all().find_map(|connector| connector.download(location, limit));
    if let Some(download) = download {
        let bytes = download.await.map_err(Diagnostic::new);
        let text = bytes.and_then(|bytes| crate::rule_files::read_text_from(&bytes[..], limit));
        return text.map_err(|reason| EngineError::invalid(format!("the `file` cannot be fetched: {reason}")));
    }
    let planner = engine.planner().clone();
    let location = location.to_owned();
    blocking(move || read_location(&planner, &location)).await
}

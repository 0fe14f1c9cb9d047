//! What a rule keeps from one run for the next: operator state, and where its sources had got to.

use crate::connector::Bookmark;
use crate::data::{StateError, StateReader, StateWriter};
use crate::plan::Pipeline;

pub struct SavedState {
    /// One for each input.
    pub bookmarks: Vec<Option<Bookmark>>,
}

impl SavedState {
    /// `None` where there is nothing to keep, so that stopping such a rule writes nothing.
    pub fn save(&self, fingerprint: &str, pipeline: &Pipeline) -> Option<Vec<u8>> {
        if !pipeline.is_stateful() && self.bookmarks.iter().all(Option::is_none) {
            return None;
        }
        let mut into = StateWriter::default();
        into.put_bytes(fingerprint.as_bytes());
        into.put(&self.bookmarks);
        pipeline.snapshot(&mut into);
        Some(into.into_bytes())
    }

    /// `None` where the state is that of another query.
    pub fn restore(bytes: &[u8], fingerprint: &str, pipeline: &mut Pipeline) -> Result<Option<Self>, StateError> {
        let mut from = StateReader::new(bytes);
        if from.get_str()? != fingerprint {
            return Ok(None);
        }
        let bookmarks = from.get()?;
        pipeline.restore(&mut from)?;
        Ok(Some(Self { bookmarks }))
    }
}

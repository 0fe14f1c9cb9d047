//! Keeps a server that repeats its password from passing it on to whoever queries the dictionary.

use std::sync::Arc;

use brooklet_core::data::{Key, Text};
use brooklet_core::secrets::KnownSecrets;
use brooklet_core::settings::SettingError;
use brooklet_table::dictionary::{Outage, Reading, RemoteSource, Replies, TakeRow};

pub struct Redacted {
    pub source: Arc<dyn RemoteSource>,
    pub secrets: KnownSecrets,
}

impl Redacted {
    fn redact(&self, outage: &Outage) -> Outage {
        Outage(self.secrets.redact(&outage.0))
    }
}

impl RemoteSource for Redacted {
    fn check_key(&self, columns: &[Text]) -> Result<(), SettingError> {
        self.source.check_key(columns)
    }

    fn is_local(&self) -> bool {
        self.source.is_local()
    }

    fn has_versions(&self) -> bool {
        self.source.has_versions()
    }

    fn version(&self) -> Option<u64> {
        self.source.version()
    }

    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        let reading = self.source.load(take);
        Box::pin(async move { reading.await.map_err(|outage| self.redact(&outage)) })
    }

    fn fetch<'a>(&'a self, columns: &'a [Text], keys: &'a [Key]) -> Option<Replies<'a>> {
        let replies = self.source.fetch(columns, keys)?;
        Some(Box::pin(async move { replies.await.map_err(|outage| self.redact(&outage)) }))
    }
}

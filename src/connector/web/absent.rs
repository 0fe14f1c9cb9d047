//! Stands in for this folder in a build without the cargo feature `server`, where no httppush or websocket connector is taken.

use std::future::Ready;
use std::sync::Arc;

use brooklet_codec::Decoding;
use brooklet_core::clock::Clock;
use brooklet_core::settings::{Limits, Props, SettingError};
use brooklet_store::{Store, StoreError};

use super::{Sink, Source};

#[derive(Clone)]
pub struct Listening;

impl Listening {
    pub fn closed() -> Self {
        Self
    }
}

pub struct Web;

fn refuse<T>(connector: &str) -> Result<T, SettingError> {
    Err(SettingError::unsupported(connector, "server"))
}

impl Web {
    pub fn new(_: Option<Listening>, _: Store, _: Clock, _: &Limits) -> Arc<Self> {
        Arc::new(Self)
    }

    pub fn push_source(&self, _: &str, _: Decoding, _: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        refuse("httppush")
    }

    pub fn socket_source(&self, _: &str, _: Decoding, _: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        refuse("websocket")
    }

    pub fn socket_sink(&self, _: bool, _: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        refuse("websocket")
    }

    pub fn probe(&self, connector: &str, _: &mut Props) -> Result<Ready<Result<(), String>>, SettingError> {
        refuse(connector)
    }

    pub fn begin(&self) {}

    pub fn stop_taking(&self) {}

    pub async fn finish(&self) {}

    /// The logs that a fuller build wrote are left for it.
    pub fn retain_logs(&self, _: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        Ok(())
    }
}

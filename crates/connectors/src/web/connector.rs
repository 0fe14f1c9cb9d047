//! The httppush and websocket types, as the engine sees them.

use std::sync::Arc;

use brooklet_connector::{
    BoxFuture, Connector, ConnectorContext, Descriptor, Probe, Registry, Sink, SinkContext, Source, SourceContext,
};
use brooklet_core::settings::{Props, SettingError};
use brooklet_store::StoreError;

use super::sink::SocketSink;
use super::source::PushedSource;
use super::{Web, descriptor};
use crate::Setup;

pub fn register(registry: &mut Registry, setup: &Setup) -> Result<(), StoreError> {
    let web = Web::new(setup.push.clone(), setup.store.clone(), setup.clock, &setup.limits);
    registry.add(Push(web.clone()));
    registry.add(Socket(web));
    Ok(())
}

/// The httppush connector. It also starts and stops the listener and the logs, which [`Socket`] shares.
struct Push(Arc<Web>);

impl Connector for Push {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::PUSH
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let decoding = context.decoding(props)?;
        let address = self.0.push_address(context.stream.datasource, props)?;
        Ok(Box::new(PushedSource { web: self.0.clone(), address, decoding }))
    }

    fn check_connection(&self, props: &mut Props) -> Result<(), SettingError> {
        self.0.push_address("/", props).map(drop)
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move { self.0.probe(self.0.push_address("/", &mut props)?).await.map_err(SettingError::new) })
    }

    fn begin(&self) {
        self.0.begin();
    }

    fn stop_taking(&self) {
        self.0.stopping.cancel();
    }

    fn finish(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.0.finish())
    }

    fn retain_logs(&self, keep: &dyn Fn(&str) -> bool) -> Result<(), StoreError> {
        self.0.logs.retain(keep)
    }
}

/// The websocket connector.
struct Socket(Arc<Web>);

impl Connector for Socket {
    fn descriptor(&self) -> &'static Descriptor {
        &descriptor::SOCKET
    }

    fn source(&self, context: &mut SourceContext<'_>, props: &mut Props) -> Result<Box<dyn Source>, SettingError> {
        let decoding = context.decoding(props)?;
        let address = self.0.socket_address(context.stream.datasource, props)?;
        Ok(Box::new(PushedSource { web: self.0.clone(), address, decoding }))
    }

    fn sink(&self, context: &SinkContext<'_>, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        let address = self.0.socket_address("", props)?;
        Ok(Box::new(SocketSink::new(self.0.clone(), address, context.is_cache_asked_for, props)))
    }

    fn check_connection(&self, props: &mut Props) -> Result<(), SettingError> {
        self.0.socket_address("/", props).map(drop)
    }

    fn probe<'a>(&'a self, _: ConnectorContext<'a>, mut props: Props) -> Probe<'a> {
        Box::pin(async move { self.0.probe(self.0.socket_address("/", &mut props)?).await.map_err(SettingError::new) })
    }
}

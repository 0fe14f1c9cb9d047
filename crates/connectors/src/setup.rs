//! What the program tells the connectors, once for each engine.

use brooklet_core::clock::Clock;
use brooklet_core::settings::Limits;
use brooklet_store::Store;

use crate::mqtt::DefaultBroker;
#[cfg(feature = "server")]
pub use crate::web::Listening;

/// What the connectors of one engine are made from. The store, clock and limits must be the engine's own.
pub struct Setup {
    pub store: Store,
    pub clock: Clock,
    pub limits: Limits,
    pub default_broker: DefaultBroker,
    /// Where httppush and websocket paths are served, if they can be.
    pub push: Option<Listening>,
}

/// Stands in for the push listener's settings in a build that has none.
#[cfg(not(feature = "server"))]
#[derive(Clone)]
pub struct Listening;

#[cfg(not(feature = "server"))]
impl Listening {
    pub fn closed() -> Self {
        Self
    }
}

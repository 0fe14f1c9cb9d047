//! The connectors that come with Brooklet. Each has a folder of its own, and one line in the list below.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]
#![cfg_attr(
    not(all(
        feature = "server",
        feature = "http",
        feature = "databases",
        feature = "redis",
        feature = "edgex",
        feature = "sparkplug"
    )),
    allow(dead_code)
)]

#[cfg(test)]
mod bad_link;
mod document;
#[cfg(any(feature = "modbus", feature = "sparkplug"))]
mod float32;
#[cfg(any(feature = "http", feature = "server"))]
mod headers;
#[cfg(all(test, feature = "databases", feature = "redis", feature = "http", feature = "server"))]
mod lookup_tests;
#[cfg(all(test, any(feature = "edgex", feature = "kafka", feature = "sparkplug")))]
mod mutations;
#[cfg(all(test, any(feature = "databases", feature = "redis")))]
#[path = "../../../tests/integration/servers.rs"]
mod servers;
mod setup;
#[cfg(any(feature = "server", feature = "sparkplug"))]
mod stream_logs;
#[cfg(test)]
mod tests;

use brooklet_connector::{Descriptor, Registry};
use brooklet_store::StoreError;
pub use setup::{Listening, Setup};

/// Declares the module of each folder, and registers its connectors.
///
/// A folder has a `register` function, a `descriptor` module that lists its types in `ALL`, and a `contract` module
/// with its tests. Without the folder's cargo feature only `descriptor` is compiled, so that its types are refused by name.
macro_rules! connectors {
    ($($visibility:vis mod $folder:ident $(if $feature:literal)?;)*) => {
        $(connectors!(@module $visibility $folder $($feature)?);)*

        /// Every connector, for one engine. It blocks.
        pub fn registry(setup: Setup) -> Result<Registry, StoreError> {
            let mut registry = Registry::default();
            $($folder::register(&mut registry, &setup)?;)*
            Ok(registry)
        }

        /// Every type, whether or not this build has it.
        pub fn descriptors() -> impl Iterator<Item = &'static Descriptor> {
            [$($folder::descriptor::ALL),*].into_iter().flatten().copied()
        }
    };
    // So that a folder without the shared test does not compile.
    (@contract $folder:ident) => {
        #[cfg(test)]
        #[allow(unused_imports)]
        use self::$folder::contract as _;
    };
    (@module $visibility:vis $folder:ident) => {
        $visibility mod $folder;
        connectors!(@contract $folder);
    };
    (@module $visibility:vis $folder:ident $feature:literal) => {
        #[cfg(feature = $feature)]
        $visibility mod $folder;
        #[cfg(feature = $feature)]
        connectors!(@contract $folder);

        #[cfg(not(feature = $feature))]
        mod $folder {
            pub(crate) mod descriptor;

            pub(crate) fn register(registry: &mut super::Registry, _: &super::Setup) -> Result<(), super::StoreError> {
                descriptor::ALL.iter().for_each(|descriptor| registry.add_absent(descriptor, $feature));
                Ok(())
            }
        }
    };
}

connectors! {
    pub mod mqtt;
    pub mod file;
    mod simulator;
    mod log;
    mod nop;
    mod http if "http";
    mod web if "server";
    mod database if "databases";
    mod redis if "redis";
    mod nats if "nats";
    mod influx if "influx";
    pub mod edgex if "edgex";
    pub mod kafka if "kafka";
    pub mod sparkplug if "sparkplug";
    mod modbus if "modbus";
}

//! What a sink has yet to deliver, for its rule's status.

use brooklet_core::data::Timestamp;

use crate::DeliveryError;

/// The messages of one sink that its receiver has yet to take.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waiting {
    /// With those that are on their way, and those of earlier runs.
    pub messages: u64,
    /// When the input of the oldest arrived. `None` too where an earlier release stored it without a time.
    pub oldest: Option<Timestamp>,
    /// Why they wait, where an attempt has failed. It may quote a secret.
    pub cause: Option<DeliveryError>,
    /// How many destinations of a templated sink wait by themselves, while the others go on.
    pub destinations: usize,
}

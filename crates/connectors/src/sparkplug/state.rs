//! The message by which a host application says whether it is online.

use serde::{Deserialize, Serialize};

use super::topic::NAMESPACE;

/// The payload of a STATE message. A host's birth and its will have the same timestamp.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct HostState {
    pub online: bool,
    pub timestamp: i64,
}

impl HostState {
    pub fn topic(host_id: &str) -> String {
        format!("{NAMESPACE}/STATE/{host_id}")
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        serde_json::from_slice(payload).ok()
    }

    pub fn encode(self) -> Vec<u8> {
        serde_json::to_vec(&self).unwrap_or_default()
    }
}

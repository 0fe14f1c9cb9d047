//! What someone who only looks in needs of a broker, without disturbing the streams.

use brooklet_codec::Decoding;
use brooklet_core::data::Timestamp;
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::{TopicFilter, TopicStatistics};

use crate::{Sink, Source};

/// The ways in which a person reaches a broker, apart from any rule.
pub trait BrokerAccess: Send + Sync {
    /// A subscription that holds up no stream.
    fn watcher(
        &self,
        topics: &TopicFilter,
        decoding: Decoding,
        props: &mut Props,
    ) -> Result<Box<dyn Source>, SettingError>;

    /// A sink that belongs to no rule.
    fn publisher(&self, props: &mut Props) -> Result<Box<dyn Sink>, SettingError>;

    /// The address of the broker that `props` lead to. `None` is the built-in one.
    fn address(&self, props: Props) -> Result<Option<String>, SettingError>;

    /// A `DATASOURCE` for the same topics, which is in no group of readers.
    fn without_group(&self, datasource: &str) -> String;

    fn statistics(&self) -> Vec<BrokerStatistics>;
}

/// The traffic of the built-in broker, or of one connection to an outside one.
pub struct BrokerStatistics {
    pub server: Option<String>,
    pub statistics: TopicStatistics,
    /// When its clock read zero.
    pub epoch: Timestamp,
}

//! What someone who only looks in needs of MQTT, without disturbing the streams.

use brooklet_codec::Decoding;
use brooklet_core::settings::{Props, SettingError};
use brooklet_core::topic::TopicFilter;

use super::filter::Filter;
use super::outside::random_client_id;
use super::reading::Reading;
use super::{DefaultBroker, Mqtt, Route};
use brooklet_connector::{BrokerAccess, BrokerStatistics, Sink, Source};

impl BrokerAccess for Mqtt {
    /// A subscription at QoS 0 on a connection of its own, so that it holds up no stream.
    fn watcher(
        &self,
        topics: &TopicFilter,
        decoding: Decoding,
        props: &mut Props,
    ) -> Result<Box<dyn Source>, SettingError> {
        let Some(filter) = Filter::parse(topics.as_str()).ok().filter(|filter| !filter.is_shared()) else {
            return Err(SettingError::new(format!(
                "watching {topics} would take messages from its group; leave the group out"
            )));
        };
        let mut reading = Reading::take("#", decoding, self.clock, &mut Props::default())?;
        reading.filters = vec![filter];
        reading.qos = 0;
        props.set("clientid", random_client_id().into());
        self.source_for(reading, props)
    }

    fn publisher(&self, props: &mut Props) -> Result<Box<dyn Sink>, SettingError> {
        self.sink_for(props)
    }

    fn without_group(&self, datasource: &str) -> String {
        let Ok(filters) = Filter::parse_list(datasource) else { return datasource.to_owned() };
        filters.iter().map(|filter| filter.topics.as_str()).collect::<Vec<_>>().join(",")
    }

    fn address(&self, mut props: Props) -> Result<Option<String>, SettingError> {
        Ok(match self.route(&mut props, |_| false)? {
            Route::BuiltIn(_) => None,
            Route::Outside(config) => Some(config.server.to_string()),
        })
    }

    fn statistics(&self) -> Vec<BrokerStatistics> {
        let outside = self.pool.censuses().into_iter();
        let mut all: Vec<_> = outside
            .map(|(server, statistics)| BrokerStatistics { server: Some(server), statistics, epoch: 0 })
            .collect();
        if let DefaultBroker::BuiltIn { broker, .. } = &self.default_broker {
            let (statistics, uptime) = broker.statistics();
            all.push(BrokerStatistics { server: None, statistics, epoch: self.clock.now() - uptime });
        }
        all
    }
}

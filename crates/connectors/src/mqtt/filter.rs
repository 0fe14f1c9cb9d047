//! The filters of a stream, and what to ask a broker for so that none of them overlap.
//!
//! Given overlapping subscriptions, some brokers send one copy of a message and others send a copy
//! for each, and a client cannot tell which. Invariant: no topic matches two filters of a [`cover`],
//! shared subscriptions apart.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::settings::SettingError;
use brooklet_core::topic::TopicFilter;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Filter {
    /// As the broker is told it.
    pub full: TopicFilter,
    /// Without the `$share/group/` of a shared subscription.
    pub topics: TopicFilter,
}

/// Each filter with its QoS.
pub type Cover = BTreeMap<Filter, u8>;

impl Filter {
    pub fn parse_list(datasource: &str) -> Result<Vec<Self>, SettingError> {
        let texts = datasource.split(',').map(str::trim).filter(|text| !text.is_empty());
        let filters: Vec<_> = texts.map(Self::parse).collect::<Result<_, _>>()?;
        if filters.is_empty() {
            return Err(SettingError::about(
                "DATASOURCE",
                r#"DATASOURCE is missing; set it to a topic filter, as in "plant/#""#,
            ));
        }
        Ok(filters)
    }

    pub fn parse(text: &str) -> Result<Self, SettingError> {
        let parse = |text| {
            TopicFilter::parse(text).map_err(|error| SettingError::about("DATASOURCE", format!("DATASOURCE: {error}")))
        };
        let full = parse(text)?;
        let topics = match text.strip_prefix("$share/").map(|rest| rest.split_once('/')) {
            Some(Some((group, topics))) if !matches!(group, "" | "+") => topics,
            Some(_) => {
                return Err(SettingError::about(
                    "DATASOURCE",
                    format!("DATASOURCE: {text:?} must be like `$share/group/filter`"),
                ));
            }
            // EMQX's older form, with one group for all.
            None => text.strip_prefix("$queue/").unwrap_or(text),
        };
        Ok(Self { full, topics: parse(topics)? })
    }

    pub fn is_shared(&self) -> bool {
        self.full != self.topics
    }

    /// Whether a subscription to `self` brings some of what one to `other` would.
    pub fn serves(&self, other: &Self) -> bool {
        self == other || !self.is_shared() && !other.is_shared() && self.topics.overlaps(&other.topics)
    }

    /// Whether two streams with these filters are better off on separate connections. Members of a
    /// group are, because the broker divides the messages by connection.
    pub fn clashes(&self, other: &Self) -> bool {
        (self != other || self.is_shared()) && self.topics.overlaps(&other.topics)
    }

    /// The narrowest filter that takes in two that overlap.
    fn widen(&self, other: &Self) -> Self {
        let mut ours = self.topics.as_str().split('/');
        let mut theirs = other.topics.as_str().split('/');
        let mut levels = Vec::new();
        while levels.last() != Some(&"#") {
            levels.push(match (ours.next(), theirs.next()) {
                (None, None) => break,
                (Some(a), Some(b)) if a == b => a,
                (Some(a), Some(b)) if a != "#" && b != "#" => "+",
                _ => "#",
            });
        }
        // It fails only by being too long, and then this one is kept.
        Self::parse(&levels.join("/")).unwrap_or_else(|_| self.clone())
    }
}

/// Merges filters that overlap into wider ones, each with the highest QoS of its parts.
pub fn cover<'a>(wanted: impl Iterator<Item = (&'a Filter, u8)>) -> Cover {
    let (wild, literal): (Vec<_>, Vec<_>) = wanted.partition(|(filter, _)| filter.topics.has_wildcards());
    let mut merged: Vec<(Filter, u8)> = Vec::new();
    for (filter, mut qos) in wild {
        let mut filter = filter.clone();
        while let Some(position) = merged.iter().position(|(known, _)| known.serves(&filter)) {
            let (known, known_qos) = merged.swap_remove(position);
            filter = if known == filter { known } else { filter.widen(&known) };
            qos = qos.max(known_qos);
        }
        merged.push((filter, qos));
    }
    let mut cover: Cover = merged.iter().cloned().collect_map();
    for (filter, qos) in literal {
        let wider = merged.iter().map(|(known, _)| known).find(|known| known.serves(filter));
        let highest = cover.entry(wider.unwrap_or(filter).clone()).or_default();
        *highest = qos.max(*highest);
    }
    cover
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn cover_of(datasource: &str) -> Cover {
        cover(Filter::parse_list(datasource).unwrap().iter().map(|filter| (filter, 1)))
    }

    #[test]
    fn only_filters_that_overlap_are_merged() {
        let check = |datasource, expected: &str| {
            let filters: Vec<_> = cover_of(datasource).into_keys().map(|filter| filter.full.to_string()).collect();
            assert_eq!(filters.join(","), expected);
        };
        check("a/b, a/c, a/b", "a/b,a/c");
        check("a/b,a/+,a/#,a", "a/#");
        check("a/+/c,a/b/+,a/x/y,b", "a/+/+,b");
        check("#,$SYS/#", "#,$SYS/#");
        check("$share/g/a/+,a/#", "$share/g/a/+,a/#");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_wanted_topic_matches_exactly_one_filter(
            wanted in prop::collection::vec("[ab+](/[ab+]){0,2}(/#)?", 1..6),
            topic in "[abc](/[abc]){0,3}",
        ) {
            let matches = cover_of(&wanted.join(",")).keys().filter(|filter| filter.topics.matches(&topic)).count();
            let is_wanted = wanted.iter().any(|filter| TopicFilter::parse(filter).unwrap().matches(&topic));
            prop_assert!((usize::from(is_wanted)..=1).contains(&matches));
        }
    }
}

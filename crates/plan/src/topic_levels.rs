//! Named wildcards in a `DATASOURCE`, as in `site/+line/+machine/#tag`.
//!
//! Invariant: the names are taken out here, so sources, the bus and the broker see only plain filters.

use brooklet_core::data::{Row, Text, Value};
use brooklet_core::topic::TopicFilter;
use brooklet_expr::Strictness;

use super::builder::{Builder, Port};
use super::scope::Source;
use super::source_traits::Topics;
use super::{PlanError, Relation};
use crate::operator::topic_columns::TopicColumns;

/// The columns that a stream takes from its topics.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TopicLevels {
    /// In the order in which they are first written.
    names: Vec<Text>,
    patterns: Vec<Pattern>,
}

/// One filter of a `DATASOURCE`, which may list several.
#[derive(Clone, Debug, PartialEq)]
struct Pattern {
    filter: TopicFilter,
    /// For each of the names, its wildcard in this filter.
    wildcards: Vec<Option<Wildcard>>,
}

/// A wildcard, with the number of levels before it.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Wildcard {
    Level(usize),
    Rest(usize),
}

impl TopicLevels {
    /// Gives `datasource` without the names of its wildcards, and those names.
    pub(super) fn split(datasource: Text, topics: Topics) -> Result<(Text, Self), PlanError> {
        let filters: Vec<&str> = match topics {
            Topics::None => Vec::new(),
            Topics::OneFilter => vec![&datasource],
            Topics::Filters => datasource.split(',').map(str::trim).collect(),
        };
        let mut levels = Self::default();
        let mut plain = Vec::new();
        for written in filters {
            let (group, filter) = without_group(written);
            let (unnamed, wildcards) = levels.take_names(filter)?;
            plain.push(format!("{group}{unnamed}"));
            // The source refuses a filter that is wrong, in its own words.
            levels.patterns.extend(TopicFilter::parse(&unnamed).ok().map(|filter| Pattern { filter, wildcards }));
        }
        Ok(if levels.is_empty() { (datasource, Self::default()) } else { (plain.join(",").into(), levels) })
    }

    fn take_names(&mut self, filter: &str) -> Result<(String, Vec<Option<Wildcard>>), PlanError> {
        let mut unnamed = Vec::new();
        let mut wildcards = Vec::new();
        for (depth, level) in filter.split('/').enumerate() {
            let Some((symbol @ ("+" | "#"), name)) = level.split_at_checked(1).filter(|_| level.len() > 1) else {
                unnamed.push(level);
                continue;
            };
            if name.starts_with(|it: char| it.is_ascii_digit())
                || !name.chars().all(|it| it.is_alphanumeric() || it == '_')
            {
                let remedy = "a wildcard fills a whole level, alone or with a name of letters, digits and `_`";
                return Err(PlanError::new(format!("`{level}` in DATASOURCE is no wildcard: {remedy}, as in `+line`")));
            }
            let column = self.names.iter().position(|known| known == name).unwrap_or_else(|| {
                self.names.push(name.into());
                self.names.len() - 1
            });
            wildcards.resize(self.names.len(), None);
            let wildcard = if symbol == "+" { Wildcard::Level(depth) } else { Wildcard::Rest(depth) };
            if wildcards[column].replace(wildcard).is_some() {
                return Err(PlanError::new(format!(
                    "`{name}` names two levels of one filter in DATASOURCE; rename one"
                )));
            }
            unnamed.push(symbol);
        }
        Ok((unnamed.join("/"), wildcards))
    }

    pub fn names(&self) -> &[Text] {
        &self.names
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    pub fn has(&self, column: &str) -> bool {
        self.names.iter().any(|name| name == column)
    }

    /// The text of each name in `topic`. It is `None` where the topic's filter lacks it, or there is no topic.
    pub(crate) fn read<'a>(&'a self, topic: Option<&'a str>) -> impl Iterator<Item = Option<&'a str>> {
        let pattern = topic.and_then(|topic| self.patterns.iter().find(|it| it.filter.matches(topic)));
        (0..self.names.len()).map(move |column| match (*pattern?.wildcards.get(column)?)? {
            Wildcard::Level(depth) => topic?.split('/').nth(depth),
            // `a/#` also matches `a`.
            Wildcard::Rest(depth) => Some(topic?.splitn(depth + 1, '/').nth(depth).unwrap_or_default()),
        })
    }

    /// `row` as a rule sees it. It makes a new shape, so it is not for a hot path.
    pub fn added_to(&self, row: &Row, topic: Option<&str>) -> Row {
        let levels =
            self.names.iter().zip(self.read(topic)).filter_map(|(name, text)| Some((name.as_str(), text?.into())));
        Row::from_pairs(row.view().iter().map(|(name, value)| (name, Value::clone(value))).chain(levels))
    }
}

impl Relation {
    /// The declared columns, and then the named levels of its topics that are not among them. An inner query has
    /// those of its select list.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        let levels = self.options.topic_levels.names.iter().map(Text::as_str);
        let undeclared = levels.filter(|level| self.schema.field(level).is_none());
        self.schema.names().chain(undeclared).chain(self.derived_columns())
    }

    /// Whether the rows have this column whatever the payload holds, or are declared to.
    pub fn names_column(&self, column: &str) -> bool {
        self.schema.field(column).is_some()
            || self.options.topic_levels.has(column)
            || self.derived_columns().any(|name| name == column)
    }
}

/// Adds the step that fills the named levels, if there are any.
pub(super) fn add_step(builder: &mut Builder<'_>, source: &Source, port: Port) -> Result<Port, PlanError> {
    let relation = &source.relation;
    let levels = &relation.options.topic_levels;
    if levels.is_empty() {
        return Ok(port);
    }
    let used = source.used_fields();
    let type_of = |name: &Text| used.iter().find(|field| field.name == *name).map(|field| field.data_type.clone());
    let caster = relation.converter(Strictness::Cast, &builder.options().zone)?;
    let operator = TopicColumns::new(levels.clone(), levels.names.iter().map(type_of).collect(), caster);
    Ok(builder.add_stateless("topicLevels", ("TopicLevels", levels.names.join(", ")), operator, &[port]))
}

/// Splits off the `$share/group/` of a shared subscription, which is no part of a message's topic.
fn without_group(filter: &str) -> (&str, &str) {
    let topics = filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/')).map_or(filter, |(_, it)| it);
    filter.split_at(filter.len() - topics.len())
}

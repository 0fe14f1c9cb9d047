//! Which rules a backtest runs, on which side, and which streams they need.
//!
//! Invariant: a rule runs once for both sides only if neither it nor anything that feeds it is edited. So it cannot
//! differ from itself, even if it calls `random()`.

use std::sync::Arc;

use brooklet_core::compact::CompactCollect;
use brooklet_core::data::Text;

use super::blueprint::{Blueprint, Feed};
use super::channel::Channel;
use super::comparison::Side;
use super::definitions::Definitions;
use super::recorded_stream::RecordedStream;
use super::{Backtest, RestrictedRules, Scope, broker_links, is_restricted};
use crate::error::{EngineError, Result};
use crate::{Engine, RuleDefinition, prepare_new};

/// The rules of a backtest.
pub struct Wiring {
    pub rules: Vec<WiredRule>,
    /// The streams whose history they read.
    pub streams: Vec<Text>,
    pub notes: Vec<String>,
}

/// One version of a rule.
#[derive(Clone)]
pub struct WiredRule {
    pub blueprint: Arc<Blueprint>,
    /// `None` where it stands for both.
    pub side: Option<Side>,
    /// A stopped rule is played too, but feeds only other stopped rules.
    pub is_triggered: bool,
    /// The inputs that read other rules, each by its position.
    pub channels: Vec<(usize, Channel)>,
    /// The inputs that read history, each by its position.
    pub recorded: Vec<(usize, RecordedStream)>,
}

impl WiredRule {
    fn new(blueprint: Arc<Blueprint>, side: Option<Side>, is_triggered: bool) -> Self {
        let mut channels = Vec::new();
        for (position, input) in blueprint.inputs.iter().enumerate() {
            if let Feed::Inside(channel) = &input.feed {
                channels.push((position, channel.clone()));
            }
        }
        Self { blueprint, side, is_triggered, channels, recorded: Vec::new() }
    }

    fn feeds(&self, reader: &Self) -> bool {
        reader.channels.iter().any(|(_, channel)| self.blueprint.writes_to(channel))
    }

    /// Whether what this publishes may reach `reader`.
    pub fn reaches(&self, reader: &Self) -> bool {
        (self.side.is_none() || self.side == reader.side) && (self.is_triggered || !reader.is_triggered)
    }
}

impl Wiring {
    pub fn of(engine: &Engine, backtest: &Backtest) -> Result<Self> {
        let mut notes = Vec::new();
        let mut rules = versions(engine, backtest, &mut notes)?;
        broker_links::link(&mut rules);
        split_what_edits_feed(&mut rules);
        broker_links::keep_changed(&mut rules, &mut notes);
        if backtest.scope == Scope::ChangedRules {
            keep_changed_and_their_feeders(&mut rules);
        }
        for position in 0..rules.len() {
            rules[position].recorded = recorded_inputs(&rules[position], &rules, &mut notes);
        }
        notes.extend(tables_note(&rules));
        let streams = rules.iter().flat_map(|rule| &rule.recorded).map(|(_, stream)| stream.name.clone());
        let streams = streams.into_iter().collect_set().into_iter().collect();
        Ok(Self { rules, streams, notes })
    }
}

/// The server's version of each rule, and the edit's version of those that it changes.
fn versions(engine: &Engine, backtest: &Backtest, notes: &mut Vec<String>) -> Result<Vec<WiredRule>> {
    let edit = &backtest.edit;
    let catalog = engine.catalog();
    let old_scripts = catalog.scripts();
    let edited_scripts: Vec<_> = edit.scripts.iter().flat_map(|new| old_scripts.differences(new)).collect();
    let calls_edited = |rule: &RuleDefinition| {
        edited_scripts
            .iter()
            .any(|edited| engine.planner().scripts_called_by(rule).iter().any(|it| it.eq_ignore_ascii_case(edited)))
    };
    let before = Arc::new(Definitions::of_server(engine));
    let after = Arc::new(Definitions::edited(engine, edit));
    let edited = |definition: &RuleDefinition, is_triggered| -> Result<WiredRule> {
        let in_rule = |error| EngineError::invalid(format!("rule `{}`: {error}", definition.id));
        let prepared = prepare_new(engine.planner(), definition, &*after).map_err(in_rule)?;
        let blueprint = Blueprint::of_prepared(definition, prepared, &after).map_err(in_rule)?;
        Ok(WiredRule::new(blueprint.into(), Some(Side::After), is_triggered))
    };
    let mut rules = Vec::new();
    for rule in catalog.rules() {
        let id = rule.definition.id.as_str();
        if backtest.restricted_rules == RestrictedRules::LeftOut && is_restricted(engine, id) {
            notes.push(format!("`{id}` is left out: it uses the server's variables, which takes an admin token"));
            continue;
        }
        let blueprint = match Blueprint::of(&rule.definition, &before) {
            Ok(blueprint) => blueprint,
            Err(error) => {
                notes.push(format!("the server's rule `{id}` is left out, because it cannot run: {error}"));
                continue;
            }
        };
        let is_edited = edit.rules.contains_key(id);
        let differs = |name: &Text| edit.relations.contains_key(name) || after.new_rows_of(name).is_some();
        let reads_edited = blueprint.dependencies.relations.iter().any(differs) || calls_edited(&rule.definition);
        let side = (is_edited || reads_edited).then_some(Side::Before);
        rules.push(WiredRule::new(blueprint.into(), side, rule.is_triggered()));
        if reads_edited && !is_edited {
            rules.push(edited(&rule.definition, rule.is_triggered())?);
        }
    }
    for definition in edit.rules.values().flatten() {
        // An edit does not undo a start or a stop, unless it is an edit of `triggered`.
        let old = catalog.find_rule(&definition.id).filter(|old| old.definition.triggered == definition.triggered);
        let is_triggered = old.map_or(definition.triggered, |old| old.is_triggered());
        // A rule that was read from the server has masks and variables in place of its secrets.
        let lender = catalog.find_rule(&definition.id).map(|old| &old.definition);
        rules.push(edited(&definition.clone().with_secrets_of(lender)?, is_triggered)?);
    }
    Ok(rules)
}

fn split_what_edits_feed(rules: &mut Vec<WiredRule>) {
    let mut unvisited: Vec<_> = (0..rules.len()).filter(|&position| rules[position].side.is_some()).collect();
    while let Some(writer) = unvisited.pop() {
        for reader in 0..rules.len() {
            if rules[reader].side.is_none() && rules[writer].feeds(&rules[reader]) {
                rules[reader].side = Some(Side::Before);
                rules.push(WiredRule { side: Some(Side::After), ..rules[reader].clone() });
                unvisited.push(reader);
            }
        }
    }
}

fn keep_changed_and_their_feeders(rules: &mut Vec<WiredRule>) {
    let (mut kept, mut others): (Vec<_>, Vec<_>) = rules.drain(..).partition(|rule| rule.side.is_some());
    let mut visited = 0;
    while let Some(reader) = kept.get(visited).cloned() {
        kept.extend(others.extract_if(.., |writer| writer.feeds(&reader)));
        visited += 1;
    }
    *rules = kept;
}

/// A memory stream has what was published on it, besides what rules write. If it has neither, as with a queue that no
/// rule writes to, it has only what its own history holds.
fn recorded_inputs(rule: &WiredRule, rules: &[WiredRule], notes: &mut Vec<String>) -> Vec<(usize, RecordedStream)> {
    let mut recorded = Vec::new();
    for (position, input) in rule.blueprint.inputs.iter().enumerate() {
        let name = &input.relation.name;
        if let Some(published) = rule.blueprint.definitions.engine().history().published_on(&input.relation)
            && matches!(input.feed, Feed::Inside(_))
        {
            recorded.push((position, RecordedStream::whole(published.name())));
            continue;
        }
        let is_written = |channel: &Channel| rules.iter().any(|writer| writer.blueprint.writes_to(channel));
        let mut stream = match &input.feed {
            Feed::Outside(stream) => stream.clone(),
            Feed::Inside(channel) if !is_written(channel) => RecordedStream::whole(name),
            Feed::Inside(_) | Feed::Table(_) => continue,
        };
        if let Some((_, topics)) = rule.channels.iter().find(|(linked, _)| *linked == position) {
            stream.replaced_topics = broker_links::topics_of_rules(rules, topics);
        }
        if !stream.is_faithful {
            notes.push(format!("history has only the rows that `{name}` read as it is defined on the server"));
        }
        recorded.push((position, stream));
    }
    recorded
}

fn tables_note(rules: &[WiredRule]) -> Option<String> {
    let tables = rules.iter().flat_map(|rule| &rule.blueprint.tables).collect_set();
    let names: Vec<_> = tables.iter().map(|name| format!("`{name}`")).collect();
    (!names.is_empty()).then(|| format!("tables are read as they are now, not as they were then: {}", names.join(", ")))
}

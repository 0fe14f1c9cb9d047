//! Takes the properties that had no effect out of actions, options, `EXTRA` and the stored property sets.

use std::collections::BTreeMap;

use brooklet_core::compact::CompactCollect;
use brooklet_core::settings::{Props, Refusal, Review, Subject};
use brooklet_plan::Relation;
use serde_json::{Map, Value as Json};

use super::log_changes;
use crate::conf_keys::{ConfKind, SetChanges, checked_path, without_connector};
use crate::planner::Planner;

/// The member `name`, in any case.
pub fn member<'a>(object: &'a mut Json, name: &str) -> Option<&'a mut Json> {
    object.as_object_mut()?.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, value)| value)
}

/// The elements of an array, or else the value itself.
pub fn elements(value: &mut Json) -> &mut [Json] {
    match value {
        Json::Array(items) => items,
        other => std::slice::from_mut(other),
    }
}

/// Takes out of `properties` those of `refusals` that they hold, and adds those that they lack. Returns a line for each.
pub fn remove_refused(properties: &mut Json, refusals: &[Refusal]) -> Vec<String> {
    let mut remove = |subject: &Subject| match subject {
        Subject::Property(path) | Subject::Misspelling(path) => remove_path(properties, path),
        Subject::UrlOption(option) => ["dburl", "url"].into_iter().any(|name| {
            let Some(Json::String(url)) = member(properties, name) else { return false };
            without_url_option(url, option).map(|shorter| *url = shorter).is_some()
        }),
        Subject::Missing { property, assumed } => {
            remove_path(properties, &[(*property).to_owned()]);
            properties.as_object_mut().map(|members| members.insert((*property).into(), (*assumed).into())).is_some()
        }
        Subject::ConfKey => false,
    };
    refusals.iter().filter(|refusal| remove(&refusal.subject)).map(describe_removal).collect()
}

pub fn describe_removal(refusal: &Refusal) -> String {
    let name = match &refusal.subject {
        Subject::Property(path) | Subject::Misspelling(path) => path.join("."),
        Subject::UrlOption(option) => option.clone(),
        Subject::Missing { property, assumed } => return format!("`{property}` was missing, and is now {assumed}"),
        Subject::ConfKey => "CONF_KEY".to_owned(),
    };
    format!("`{name}` had no effect, and is gone ({})", refusal.diagnostic)
}

fn remove_path(value: &mut Json, path: &[String]) -> bool {
    let mut has_removed = false;
    for object in elements(value) {
        has_removed |= match (path, &mut *object) {
            ([name], Json::Object(members)) => {
                let before = members.len();
                members.retain(|known, _| !known.eq_ignore_ascii_case(name));
                members.len() < before
            }
            ([name, inner @ ..], _) => member(object, name).is_some_and(|value| remove_path(value, inner)),
            ([], _) => false,
        };
    }
    has_removed
}

/// `None` if the URL has no such option.
pub fn without_url_option(url: &str, option: &str) -> Option<String> {
    let (place, query) = url.split_once('?')?;
    let is_it = |pair: &&str| pair.split('=').next() == Some(option);
    let (removed, kept): (Vec<_>, Vec<_>) = query.split('&').partition(is_it);
    let mark = if kept.is_empty() { "" } else { "?" };
    (!removed.is_empty()).then(|| format!("{place}{mark}{}", kept.join("&")))
}

/// For each property set, what all its users refuse. One may honour a property that another does not.
#[derive(Default)]
pub struct SetUsage(BTreeMap<(ConfKind, String, String), Vec<Refusal>>);

impl SetUsage {
    pub fn note_relation(&mut self, relation: &Relation, review: &Review, planner: &Planner) {
        if relation.dictionary.is_some() || relation.link.is_some() {
            return;
        }
        let connector = relation.connector();
        for key in ["default"].into_iter().chain(relation.options.conf_key.as_deref()) {
            self.note(ConfKind::Sources, connector, key, review);
        }
        self.note_connection(connector, &planner.own_source_props(relation), review);
    }

    /// `props` are those of a source or a sink, which may name a connection.
    pub fn note_connection(&mut self, connector: &str, props: &Props, review: &Review) {
        if let Some(name) = props.peek("connectionSelector").and_then(Json::as_str) {
            self.note(ConfKind::Connections, connector, without_connector(name, connector), review);
        }
    }

    fn note(&mut self, kind: ConfKind, connector: &str, key: &str, review: &Review) {
        let set = (kind, connector.to_lowercase(), key.to_lowercase());
        // What is missing is added to the action itself, and not to a set that others may come to use.
        let is_of_set = |refusal: &&Refusal| !matches!(refusal.subject, Subject::Missing { .. });
        let shared = self.0.entry(set).or_insert_with(|| review.refusals.iter().filter(is_of_set).cloned().collect());
        shared.retain(|known| review.refusals.iter().any(|refusal| refusal.subject == known.subject));
    }

    pub fn rewrite_sets(self, planner: &Planner) -> SetChanges {
        let rewrite = |(kind, connector, key, members): (ConfKind, String, String, Map<String, Json>)| {
            let refusals = match self.0.get(&(kind, connector.clone(), key.to_lowercase())) {
                Some(refusals) => refusals.clone(),
                None => planner.review_set(kind, &connector, &members).refusals,
            };
            let path = checked_path(kind, &connector, &key, None).ok()?;
            let mut members = Json::Object(members);
            let changes = remove_refused(&mut members, &refusals);
            log_changes(&path, &changes);
            (!changes.is_empty()).then(|| (path, members.as_object().cloned()))
        };
        planner.conf_keys().stored().into_iter().filter_map(rewrite).collect_map()
    }
}

//! Why a stream or table stays, although no file declares it any more.
//!
//! Invariant: taking a definition out of a file deletes no rows. A stored table's rows wait on disk for it to return.
//! Where the rows depend on the definition itself, that stays.

use brooklet_connector::QUEUE;
use brooklet_connector::queue::{Reading, Retention};
use brooklet_core::data::Text;
use brooklet_engine::{Catalog, Draft};
use brooklet_plan::{Catalog as _, Relation};

/// The reason completes "it stays …". `undeclared` names all that no file declares, which `draft` still has.
pub fn reason_to_stay(relation: &Relation, undeclared: &[&Text], draft: &Draft, catalog: &Catalog) -> Option<String> {
    if let Some(user) = user_of(&relation.name, undeclared, draft) {
        return Some(format!("while {user} uses it"));
    }
    let is_stored = relation.mutable.is_some() || (relation.options.persist && !relation.options.temp);
    if !is_stored && catalog.table_with_rows(&relation.name).is_some() {
        return Some("while it has rows, which are only in memory; delete them to let it go".to_owned());
    }
    widens_its_queue(relation, undeclared, draft).then(|| {
        let queue = &relation.options.datasource;
        format!("since the queue `{queue}` would lose rows without its retention; give that to another of its streams")
    })
}

fn user_of(name: &str, undeclared: &[&Text], draft: &Draft) -> Option<String> {
    let rule = draft.users(name).first().map(|rule| format!("rule `{rule}`"));
    let view = || draft.views_reading(name).into_iter().find(|view| !undeclared.contains(&view));
    let link = || draft.links_to(name).first().map(|link| format!("link `{link}`"));
    rule.or_else(|| view().map(|view| format!("view `{view}`"))).or_else(link)
}

/// Whether `stream` has its queue keep more than the declared streams ask for. A queue with none keeps what it had.
fn widens_its_queue(stream: &Relation, undeclared: &[&Text], draft: &Draft) -> bool {
    let planner = draft.planner();
    let retention_of = |other: &Relation| {
        let is_of_queue = other.options.source_type == QUEUE && other.options.datasource == stream.options.datasource;
        let mut props = is_of_queue.then(|| planner.source_props(other))?.ok()?;
        Some(Reading::new(&other.options.datasource, &mut props).ok()?.retention)
    };
    let Some(own) = retention_of(stream) else { return false };
    let declared = draft.names().into_iter().filter(|name| undeclared.iter().all(|other| *other != name));
    let asked = declared.filter_map(|name| retention_of(&*draft.relation(&name)?));
    let Some(without) = asked.reduce(Retention::widest) else { return false };
    let with = without.widest(own);
    let bytes = |retention: Retention| retention.bytes.unwrap_or(planner.settings().limits.queue_bytes);
    bytes(with) > bytes(without) || (without.millis.is_some() && with.millis > without.millis)
}

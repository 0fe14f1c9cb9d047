//! Reviews the properties of a stream, a table or a property set, apart from any rule.

use brooklet_connector::{Connector, Role};
use brooklet_core::settings::{Review, SettingError, Subject};
use brooklet_plan::{Catalog, Relation, RelationKind};
use serde_json::{Map, Value as Json};

use super::Planner;
use crate::conf_keys::ConfKind;

impl Planner {
    /// Fails where the relation's source could not be made at all.
    pub fn review_relation(&self, relation: &Relation, catalog: &dyn Catalog) -> Result<Review, SettingError> {
        if relation.bucket.is_some() {
            self.bucket(relation).map(|(_, review)| review)
        } else if relation.is_remote() {
            self.check_remote(relation, catalog).map(|checked| checked.review)
        } else if relation.kind == RelationKind::LookupTable || relation.view.is_some() {
            Ok(Review::default())
        } else {
            self.source(relation, &catalog.schemas()).map(|(_, review)| review)
        }
    }

    /// The misspellings in a property set. A set may hold only a part of what a connector needs, so whatever
    /// else is wrong with it is found when a rule uses it.
    pub(crate) fn review_set(&self, kind: ConfKind, connector: &str, members: &Map<String, Json>) -> Review {
        let connector = connector.to_lowercase();
        let descriptor = self.connectors.get(&connector).map(Connector::descriptor);
        let is_only_looked_up = descriptor.is_some_and(|it| it.has_role(Role::Lookup) && !it.has_role(Role::Source));
        let relation_kind = if is_only_looked_up { RelationKind::LookupTable } else { RelationKind::Stream };
        let mut reader = Relation::implied("set", relation_kind);
        reader.options.datasource = descriptor.map_or("0", |it| it.sample_datasource).into();
        reader.options.source_type = connector.into();
        reader.options.extra = members.clone();
        let mut review = match kind {
            ConfKind::Sources | ConfKind::Connections => {
                self.review_relation(&reader, &*self.catalog()).unwrap_or_default()
            }
            // No rule reads these: they are kept for eKuiper's manager.
            ConfKind::Sinks => Review::default(),
        };
        review.refusals.retain(|refusal| match &refusal.subject {
            // A connection also serves sinks, where `compression` is no slip for `decompression`.
            Subject::Misspelling(path) if kind == ConfKind::Connections && path[0] == "compression" => false,
            Subject::Misspelling(path) => members.keys().any(|name| name.eq_ignore_ascii_case(&path[0])),
            _ => false,
        });
        review
    }
}

//! The one place where a relation's name becomes a [`Lookup`].

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_expr::{Converter, Strictness, TimeReader};
use brooklet_plan::Relation;
use brooklet_table::{Converting, Lookup};

use super::Tables;
use crate::catalog::Declared;
use crate::error::{EngineError, Result};

impl Tables {
    /// Finds the rows of a table by `columns`, as they are at each probe. A lookup through a link
    /// follows it when it is replaced.
    pub(crate) fn lookup_by_name(&self, name: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>> {
        let declared = self.catalog.get().declared(name, None)?;
        let Some(target) = &declared.declaration.relation.link else { return self.lookup_in(&declared, columns) };
        let lookup = self.lookup_for_link(&self.catalog.get().declared(target, None)?, columns)?;
        Ok(self.links.entry(name.into()).or_default().join(columns, lookup))
    }

    /// Finds the rows as they are now. What has no rows of its own is asked at each probe.
    pub(crate) fn snapshot_by_name(&self, name: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>> {
        let target = self.catalog.get().followed(name)?;
        let Some((_, table)) = &target.table else { return self.lookup_by_name(name, columns) };
        let snapshot = table.snapshot(columns, self.limits.state_bytes).map_err(EngineError::statement)?;
        Ok(if target.declaration.relation.name == name {
            snapshot
        } else {
            self.converting(snapshot, &target, columns)
        })
    }

    /// `declared` is not a link.
    fn lookup_in(&self, declared: &Declared, columns: &[Text]) -> Result<Arc<dyn Lookup>> {
        match self.dictionaries.get(&declared.declaration.relation.name) {
            Some(dictionary) => {
                dictionary.map_err(EngineError::statement)?.lookup(columns).map_err(EngineError::statement)
            }
            None => Ok(declared.keyed_table()?.lookup(columns)),
        }
    }

    /// Takes keys of any type, since those of a link's target are not known when a rule is planned.
    fn lookup_for_link(&self, target: &Declared, columns: &[Text]) -> Result<Arc<dyn Lookup>> {
        let Relation { name, schema, .. } = &*target.declaration.relation;
        if let Some(column) = columns.iter().find(|it| !schema.is_schemaless() && schema.field(it).is_none()) {
            return Err(EngineError::statement(format!("`{name}` has no column `{column}` to be joined on")));
        }
        let lookup = self.lookup_in(target, columns)?;
        Ok(if target.table.is_some() { self.converting(lookup, target, columns) } else { lookup })
    }

    fn converting(&self, lookup: Arc<dyn Lookup>, table: &Declared, columns: &[Text]) -> Arc<dyn Lookup> {
        let Relation { schema, mutable, .. } = &*table.declaration.relation;
        let types = columns.iter().map(|column| schema.field(column).map(|field| field.data_type.clone())).collect();
        let converter = Converter::new(Strictness::Cast, TimeReader::in_zone(self.catalog.get().zone()));
        Arc::new(Converting { lookup, types, converter, tries_unconverted: mutable.is_none() })
    }

    /// Moves every join that goes through a link to what that link's target now is. Returns the links of which
    /// some join cannot move.
    pub(super) fn follow_links(&self) -> Vec<Text> {
        let catalog = self.catalog.get();
        let mut stuck = Vec::new();
        for link in &self.links {
            if link.switch(|columns| self.lookup_for_link(&catalog.followed(link.key())?, columns)).is_err() {
                stuck.push(link.key().clone());
            }
        }
        stuck
    }
}

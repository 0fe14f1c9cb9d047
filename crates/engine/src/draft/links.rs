//! What the catalog must keep true of links.
//!
//! Invariant: every link points to a lookup table that exists and is not a link. So following one
//! takes a single step, and links cannot loop.

use brooklet_core::compact::CompactSort;
use brooklet_plan::{Catalog, Relation, RelationKind};

use super::Draft;
use crate::error::{EngineError, Result};
use crate::refusal::{RelationRefusal, UnfitTarget};

impl Draft {
    /// The links that point to `name`, in order.
    pub fn links_to(&self, name: &str) -> Vec<String> {
        let mut links = self.names();
        links.retain(|link| self.relation(link).is_some_and(|it| it.link.as_deref() == Some(name)));
        links.compact_sort();
        links.dedup();
        links
    }

    /// Refuses a definition that would leave some link without a fit target.
    pub(super) fn check_links(&self, new: &Relation) -> Result<()> {
        let name = &new.name;
        if new.link.is_some() || new.kind != RelationKind::LookupTable {
            self.refuse_if_linked(name)?;
        }
        let Some(target) = &new.link else { return Ok(()) };
        let problem = match self.relation(target) {
            _ if target == name => UnfitTarget::Itself,
            None => return Err(EngineError::statement(EngineError::not_found("The table", target, &self.names()))),
            Some(found) => match &found.link {
                Some(onward) => UnfitTarget::LinkTo(onward.clone()),
                None if found.kind == RelationKind::LookupTable => return Ok(()),
                None => UnfitTarget::NoLookup,
            },
        };
        Err(RelationRefusal::UnfitTarget { link: name.clone(), target: target.clone(), problem }.into())
    }

    pub fn refuse_if_linked(&self, name: &str) -> Result<()> {
        // Looking for links reads the whole catalog, which an import of many streams need not.
        let links = if self.may_be_linked(name) { self.links_to(name) } else { Vec::new() };
        links
            .first()
            .map_or(Ok(()), |link| Err(RelationRefusal::Linked { name: name.into(), link: link.into() }.into()))
    }

    /// Refuses a new definition that takes effect under running rules, and that they or their views cannot use: that of
    /// a view, a link or a link's target. To be called once the draft has all its relations.
    pub fn check_dependents(&self, name: &str) -> Result<()> {
        match self.relation(name) {
            Some(relation) if relation.view.is_some() => self.check_view_and_readers(name),
            Some(relation) if relation.link.is_some() => self.check_users(name),
            Some(relation) if relation.kind == RelationKind::LookupTable => {
                self.links_to(name).iter().try_for_each(|link| self.check_users(link))
            }
            _ => Ok(()),
        }
    }
}

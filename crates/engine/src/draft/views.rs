//! What the catalog must keep true of views.
//!
//! Invariant: a view can be planned when it is defined, and an edit of it is checked as an edit of all that reads it.

use brooklet_core::compact::CompactSort;
use brooklet_core::data::Text;
use brooklet_core::diagnostic::{Excerpt, Focus};
use brooklet_plan::{self as plan, Catalog, PlanError};

use super::{Draft, check_dependencies};
use crate::error::{EngineError, Result};
use crate::refusal::RelationRefusal;
use crate::rule::prepare;

impl Draft {
    /// Why `name` could not be read, if it is a view. The error's span is of the text that the view was parsed from,
    /// and its excerpt is of the view's own statement.
    pub fn check_view(&self, name: &str) -> Result<(), PlanError> {
        self.check_view_in(name, self)
    }

    fn check_view_in(&self, name: &str, catalog: &dyn Catalog) -> Result<(), PlanError> {
        let Some(view) = catalog.relation(name).and_then(|relation| relation.view.clone()) else { return Ok(()) };
        plan::check_view(&view, catalog, &self.planner.plan_options()).map_err(|mut error| {
            if let Focus::Span(span) = &error.location.focus {
                let within = span.start.saturating_sub(view.offset)..span.end.saturating_sub(view.offset);
                error.location.excerpt = Some(Excerpt::at(&view.statement, within));
            }
            error
        })
    }

    pub(super) fn check_view_and_readers(&self, name: &str) -> Result<()> {
        self.check_view(name).map_err(EngineError::InvalidStatement)?;
        self.check_views_reading(name)?;
        self.check_users(name)?;
        // The view may now read a topic that one of its rules writes.
        let mut graph = self.graph.clone();
        for id in self.users(name).iter().filter(|id| !self.changes.rules.contains_key(*id)) {
            if let Ok(prepared) = prepare(&self.planner, &self.base.rule(id)?.definition, self) {
                graph = graph.with(id, prepared.dependencies());
                check_dependencies(&graph, id).map_err(|error| RelationRefusal::BreaksRule {
                    rule: id.clone(),
                    cause: Box::new(PlanError::new(error.to_string())),
                })?;
            }
        }
        Ok(())
    }

    /// Refuses a new definition of `name` that would break a view which could be read before.
    pub fn check_views_reading(&self, name: &str) -> Result<()> {
        let mut affected = self.views_reading(name);
        let mut done = 0;
        while let Some(view) = affected.get(done).cloned() {
            done += 1;
            if let (Err(error), Ok(())) = (self.check_view(&view), self.check_view_in(&view, &*self.base)) {
                return Err(RelationRefusal::BreaksView { view, cause: Box::new(error) }.into());
            }
            let further: Vec<_> = self.views_reading(&view).into_iter().filter(|it| !affected.contains(it)).collect();
            affected.extend(further);
        }
        Ok(())
    }

    /// The views whose own queries name `name`, in order.
    pub fn views_reading(&self, name: &str) -> Vec<Text> {
        let reads_it = |view: &Text| {
            let body = self.relation(view).and_then(|relation| relation.view.clone());
            body.is_some_and(|body| body.select.outside_sources().iter().any(|read| read.source.name.text == name))
        };
        let mut views: Vec<_> = self.names().into_iter().map(Text::from).filter(reads_it).collect();
        views.compact_sort();
        views.dedup();
        views
    }
}

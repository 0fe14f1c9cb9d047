//! What a row holds at the step where an expression is evaluated.

use super::logical::{Facts, Phase};
use super::scope::{Scope, SourceSet};

/// The columns that an expression can read. A clause that runs before some join has a narrower view than the rest.
#[derive(Clone, Copy, PartialEq)]
pub struct View {
    pub sources: SourceSet,
    /// The latest phase whose hidden columns the row has. The rows of a join by time have none.
    pub computed: Option<Phase>,
}

impl View {
    /// After every join.
    pub fn whole(scope: &Scope) -> Self {
        Self { sources: scope.all(), computed: Some(Phase::Numbered) }
    }

    /// After the joins of streams, and before those of tables.
    pub fn of_streams(scope: &Scope) -> Self {
        Self { sources: scope.streams() | SourceSet::only(scope.driver), computed: Some(Phase::Streams) }
    }

    /// Where a window takes its rows, if that is before the joins of tables.
    pub fn before_window(scope: &Scope) -> Self {
        let computed = if scope.joins_in_window() { Phase::Event } else { Phase::Streams };
        Self { computed: Some(computed), ..Self::of_streams(scope) }
    }

    /// The views before some join that may have every column of an expression, the earliest source first.
    pub fn early_ones(scope: &Scope, facts: &Facts) -> Vec<Self> {
        if !scope.joins_in_window() {
            return Vec::from_iter((facts.phase <= Phase::Streams).then(|| Self::of_streams(scope)));
        }
        let alone = |stream| Self { sources: SourceSet::only(stream), computed: Some(Phase::Event) };
        scope.streams().without(facts.lacking).iter().map(alone).collect()
    }

    /// Whether a row here has all that one in `other` has.
    pub fn includes(self, other: Self) -> bool {
        other.sources.without(self.sources).is_empty() && other.computed <= self.computed
    }

    /// Whether a row here has what is computed in `phase` from `sources`.
    pub fn has(self, sources: SourceSet, phase: Phase) -> bool {
        sources.without(self.sources).is_empty() && Some(phase) <= self.computed
    }
}

//! Queries within queries: `WITH`, subqueries, `UNION ALL` and views.

use brooklet_core::data::Text;

use super::{ExprKind, Name, Select, Source, Wildcard};

/// One `name AS (SELECT …)` of a `WITH`.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedQuery {
    pub name: Name,
    pub select: Select,
}

/// The query of `CREATE VIEW`.
#[derive(Clone, Debug)]
pub struct ViewBody {
    pub select: Select,
    /// The whole `CREATE` statement.
    pub statement: Text,
    /// Where `statement` starts in the text that the spans of `select` are of.
    pub offset: usize,
}

/// A view that has only moved within its file is the same view.
impl PartialEq for ViewBody {
    fn eq(&self, other: &Self) -> bool {
        self.statement == other.statement
    }
}

/// A stream, table or view that a query names, at any depth.
#[derive(Clone, Copy)]
pub struct OutsideSource<'a> {
    pub source: &'a Source,
    /// Whether it stands after `JOIN`, and not after `FROM`.
    pub is_joined: bool,
}

impl Select {
    /// Whether it is `SELECT * FROM source` and no more, but for a leading `WITH`.
    pub fn only_passes_on(&self) -> bool {
        let is_star = |kind: &ExprKind| matches!(kind, ExprKind::Wildcard(it) if **it == Wildcard::default());
        matches!(&self.items[..], [only] if is_star(&only.expr.kind) && !only.invisible)
            && (self.joins.is_empty() && self.condition.is_none() && self.having.is_none())
            && (self.group_by.is_empty() && self.window.is_none() && self.alert.is_none() && self.emit.is_none())
            && (self.distinct.is_none() && self.order_by.is_empty() && self.limit.is_none())
            && (self.with.is_empty() && self.settings.is_empty() && !self.from.is_bounded)
    }

    /// This query, and then every query that is written within it.
    pub fn with_inner_queries(&self) -> Vec<&Self> {
        let named = self.named_queries.iter().map(|named| &named.select);
        let inner = named.chain(self.sources().flat_map(|source| &source.branches));
        [self].into_iter().chain(inner.flat_map(Self::with_inner_queries)).collect()
    }

    /// The sources that no `WITH` defines, in the order in which they are read. The first sets the query in motion.
    pub fn outside_sources(&self) -> Vec<OutsideSource<'_>> {
        let mut found = Vec::new();
        self.add_outside_sources(&[], &mut Vec::new(), &mut found);
        found
    }

    /// `visited` holds the named queries whose sources are in `found` already.
    fn add_outside_sources<'a>(
        &'a self,
        outer: &[&'a NamedQuery],
        visited: &mut Vec<&'a NamedQuery>,
        found: &mut Vec<OutsideSource<'a>>,
    ) {
        let visible: Vec<_> = outer.iter().copied().chain(&self.named_queries).collect();
        for (position, source) in self.sources().enumerate() {
            match source.position_among(&visible) {
                Some(at) if visited.iter().any(|known| std::ptr::eq(*known, visible[at])) => {}
                Some(at) => {
                    visited.push(visible[at]);
                    visible[at].select.add_outside_sources(&visible[..at], visited, found);
                }
                None if source.branches.is_empty() => found.push(OutsideSource { source, is_joined: position > 0 }),
                None => source.branches.iter().for_each(|it| it.add_outside_sources(&visible, visited, found)),
            }
        }
    }
}

impl Source {
    /// Which of `visible` it names. Of several with one name the last hides the others.
    pub fn position_among(&self, visible: &[&NamedQuery]) -> Option<usize> {
        visible.iter().rposition(|named| self.branches.is_empty() && named.name.text == self.name.text)
    }
}

/// The name of the source that is the past results of `rule`. No stream can have it.
pub fn results_name(rule: &str) -> Text {
    format!("results('{rule}')").into()
}

/// The rule, if `source` is a [`results_name`].
pub fn results_rule(source: &str) -> Option<&str> {
    source.strip_prefix("results('")?.strip_suffix("')")
}

//! What a view, a named query or a subquery looks like to the query that reads it.
//!
//! Invariant: the rows and each column have a meaning of their own. So the reader's saved state outlasts an edit of the
//! inner query just as it would if that were written out in the reader.

use std::sync::Arc;

use brooklet_core::data::Text;
use brooklet_expr::Role;
use brooklet_sql::Span;
use indexmap::IndexMap;

use crate::datetimes::Declared;
use crate::digest::Digest;
use crate::logical::{self, Item, LogicalPlan, Node};
use crate::lower::Lowering;
use crate::partition::{self, Division};
use crate::scope::{Scope, Source};
use crate::whole_results::{self, Split};
use crate::{PlanError, Relation, RelationKind};

/// The output of an inner query.
#[derive(Clone, Debug, PartialEq)]
pub struct Derived {
    /// The columns that are known by name, in order.
    pub columns: IndexMap<Text, DerivedColumn>,
    /// Set where the data can add others.
    pub others: Option<OtherColumns>,
    /// Which rows it gives. As in any state key, the number in a threshold is left out.
    pub rows: Digest,
    /// All that the query means.
    pub meaning: Digest,
    /// Whether its rows carry their event times, and come with watermarks.
    pub has_event_time: bool,
    /// Whether its rows come several to a result, as those of a window do.
    pub gives_results: bool,
    /// Whether it is a query over history that treats all its rows as one result. Its reader then does too.
    pub is_whole: bool,
    /// Set where the rows of one window come in several results.
    pub split: Option<Split>,
    /// Whether its rows may come long after their window's end, as with `FILL LINEAR`.
    pub waits_for_readings: bool,
    /// The one source that it reads, unless it reads several.
    pub origin: Option<Arc<Relation>>,
    pub partition_key: Option<PassedKey>,
    pub watermark_key: Option<PassedKey>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DerivedColumn {
    pub meaning: Digest,
    pub declared: Option<Declared>,
    /// The column of [`Derived::origin`] that it is a plain copy of.
    pub copied: Option<Text>,
}

/// The columns that only the data decides.
#[derive(Clone, Debug, PartialEq)]
pub struct OtherColumns {
    meaning: Digest,
    /// Whether they are all plain copies of those of [`Derived::origin`], but for those in `except`.
    are_copied: bool,
    except: Vec<Text>,
}

/// What becomes of the key that divides an inner query's rows.
#[derive(Clone, Debug, PartialEq)]
pub enum PassedKey {
    /// It is this column of the output.
    Kept(Text),
    /// The rows are still divided by this column of the stream, but do not have it.
    Lost(Text),
}

impl Derived {
    /// Describes the columns and keys of `plan`. The caller knows its meaning and its time.
    pub fn of(plan: &LogicalPlan<'_>, lowering: &Lowering<'_>, has_event_time: bool) -> Result<Self, PlanError> {
        let scope = &lowering.scope;
        let keys = &lowering.hidden.keys;
        let mut derived = Self {
            columns: IndexMap::new(),
            others: None,
            rows: keys.output_rows(plan),
            meaning: keys.whole(plan, scope),
            has_event_time,
            gives_results: plan.window.is_some() || scope.reads_results(),
            is_whole: scope.is_whole,
            split: Split::of(plan, scope),
            waits_for_readings: whole_results::waits_for_readings(plan, scope),
            origin: Some(scope.sources[0].relation.clone()).filter(|_| scope.sources.len() == 1),
            partition_key: partition::passed_key(plan, scope, Division::Nodes)?,
            watermark_key: None,
        };
        if has_event_time {
            derived.watermark_key = partition::passed_key(plan, scope, Division::EventTimes)?;
        }
        if let Some(process) = &plan.process {
            derived.add_others(Digest::of("process").with(&process.function.text).finish(), None);
            return Ok(derived);
        }
        plan.items.iter().for_each(|item| derived.add_item(item, plan, lowering));
        if plan.alert.is_some() && !plan.shows_alert_state {
            derived.columns.entry("alert".into()).or_insert(DerivedColumn::new(Digest::of("alert column").finish()));
        }
        Ok(derived)
    }

    fn add_item(&mut self, item: &Item<'_>, plan: &LogicalPlan<'_>, lowering: &Lowering<'_>) {
        let column = |expr: &logical::Expr<'_>| DerivedColumn {
            meaning: expr.meaning,
            declared: lowering.declared(expr),
            copied: match &expr.behind_aliases(&plan.aliases).node {
                Node::Column { name, .. } => Some(name.clone()),
                _ => None,
            },
        };
        match item {
            Item::Invisible(_) => {}
            Item::Column { name, expr } | Item::Aliased { name, expr } | Item::Unnamed { name, expr } => {
                self.columns.insert(name.text.clone(), column(expr));
            }
            Item::Element { name, expr } => {
                self.columns.insert(name.text.clone(), column(expr));
                self.add_others(expr.meaning, None);
            }
            Item::Spread(call) => {
                let arguments = call.arguments.iter().map(|argument| argument.meaning);
                let meaning = Digest::of("spread").text(call.function.name).list(arguments).finish();
                if call.function.role() == Role::Unnest {
                    self.columns.insert(call.name.text.clone(), DerivedColumn::new(meaning));
                }
                self.add_others(meaning, None);
            }
            Item::Wildcard(row) => {
                let Node::Row { source, except, replaced } = &row.node else { unreachable!("a wildcard is a row") };
                let covered = (0..lowering.scope.sources.len()).filter(|at| source.is_none_or(|source| source == *at));
                covered.for_each(|at| self.add_columns_of(&lowering.scope, at, except));
                self.columns.extend(replaced.iter().cloned().zip(row.operands.iter().map(column)));
            }
        }
    }

    fn add_columns_of(&mut self, scope: &Scope, position: usize, except: &[Text]) {
        let Source { relation, .. } = &scope.sources[position];
        for name in relation.column_names().map(Text::from).filter(|name| !except.contains(name)) {
            self.columns.entry(name.clone()).or_insert_with(|| DerivedColumn {
                meaning: logical::column_meaning(scope, position, &name),
                declared: Declared::of_column(scope, position, &name),
                copied: Some(name),
            });
        }
        if relation.has_unknown_columns() {
            let inner = relation.derived.as_ref().and_then(|derived| Some(derived.others.as_ref()?.meaning));
            self.add_others(Digest::of("other columns").with(&position).with(&inner).finish(), Some(except));
        }
    }

    /// `except` is given for the columns of a wildcard, which are copies.
    fn add_others(&mut self, meaning: Digest, except: Option<&[Text]>) {
        let earlier = self.others.take();
        self.others = Some(OtherColumns {
            are_copied: earlier.is_none() && except.is_some(),
            meaning: Digest::of("more columns").with(&earlier.map(|it| it.meaning)).with(&meaning).finish(),
            except: except.unwrap_or_default().to_vec(),
        });
    }

    /// The output of a `UNION ALL`, whose branches name their columns alike by now. Each comes with its place.
    pub fn union(branches: &[(Self, Span)]) -> Result<Self, PlanError> {
        let (first, _) = &branches[0];
        let all = || branches.iter().map(|(branch, _)| branch);
        let misfit = |differs: fn(&Self) -> bool, message: &str| {
            let found = branches.iter().find(|(branch, _)| differs(branch) != differs(first));
            found.map_or(Ok(()), |(_, span)| Err(PlanError::at(span, format!("the queries of a UNION ALL {message}"))))
        };
        misfit(|it| it.has_event_time, "must all go by event time, or none; give each its TIMESTAMP")?;
        misfit(|it| it.watermark_key.is_some(), "must all read streams with a WATERMARK_KEY, or none")?;
        misfit(
            |it| it.partition_key.is_some(),
            "must all read streams with a PARTITION_KEY, or none, since every node would send the rows of a whole stream",
        )?;

        let column = |name: &Text| DerivedColumn {
            meaning: Digest::of("column of a union").list(all().map(|branch| branch.meaning_of(name))).finish(),
            declared: all().find_map(|branch| branch.columns.get(name)?.declared.clone()),
            copied: None,
        };
        let others = all().any(|branch| branch.others.is_some()).then(|| OtherColumns {
            meaning: Digest::of("others of a union").list(all().map(|it| Some(it.others.as_ref()?.meaning))).finish(),
            are_copied: false,
            except: Vec::new(),
        });
        let common_key = |key_of: fn(&Self) -> &Option<PassedKey>| match key_of(first) {
            Some(key) if all().any(|branch| key_of(branch) != key_of(first)) => {
                Some(PassedKey::Lost(key.name().clone()))
            }
            key => key.clone(),
        };
        let names = || all().flat_map(|branch| branch.columns.keys());
        Ok(Self {
            columns: names().map(|name| (name.clone(), column(name))).collect(),
            others,
            rows: Digest::of("union").list(all().map(|branch| branch.rows)).finish(),
            meaning: Digest::of("union").list(all().map(|branch| branch.meaning)).list(names().cloned()).finish(),
            has_event_time: first.has_event_time,
            gives_results: all().any(|branch| branch.gives_results),
            is_whole: all().any(|branch| branch.is_whole),
            split: Some(Split::Union),
            waits_for_readings: all().any(|branch| branch.waits_for_readings),
            origin: None,
            partition_key: common_key(|it| &it.partition_key),
            watermark_key: common_key(|it| &it.watermark_key),
        })
    }

    /// Gives its columns, in order, these names.
    pub fn rename(&mut self, names: &[Text]) {
        for key in [&mut self.partition_key, &mut self.watermark_key] {
            if let Some(PassedKey::Kept(name)) = key
                && let Some(position) = self.columns.get_index_of(name)
            {
                *name = names[position].clone();
            }
        }
        self.columns = names.iter().cloned().zip(std::mem::take(&mut self.columns).into_values()).collect();
    }

    /// `None` for a column that it never has.
    pub fn meaning_of(&self, column: &str) -> Option<Digest> {
        self.columns.get(column).map(|known| known.meaning).or(self.others.as_ref().map(|others| others.meaning))
    }

    pub fn meaning_of_columns(&self) -> Digest {
        let known = self.columns.iter().map(|(name, column)| (name.clone(), column.meaning));
        Digest::of("columns").set(known).with(&self.others.as_ref().map(|others| others.meaning)).finish()
    }

    /// The column of its one source of which `column` is a plain copy.
    pub fn original_of(&self, column: &Text) -> Option<(&Arc<Relation>, Text)> {
        // The members that `unnest` or `extract` spread over a row may take the place of any column.
        let name = match (self.columns.get(column), &self.others) {
            (_, Some(others)) if !others.are_copied => None,
            (Some(known), _) => known.copied.clone(),
            (None, others) => others.as_ref().filter(|it| !it.except.contains(column)).map(|_| column.clone()),
        };
        self.origin.as_ref().zip(name)
    }

    /// The relation by which a reader knows it. `kind` is that of whatever the inner query starts from.
    pub fn into_relation(self, name: &str, kind: RelationKind) -> Relation {
        let mut relation = Relation::implied(name, kind);
        relation.options.timestamp_format = self.origin.as_ref().and_then(|it| it.options.timestamp_format.clone());
        relation.options.partition_key = self.partition_key.as_ref().map(|key| key.name().clone());
        relation.options.watermark_key = self.watermark_key.as_ref().map(|key| key.name().clone());
        relation.derived = Some(Arc::new(self));
        relation
    }
}

impl DerivedColumn {
    fn new(meaning: Digest) -> Self {
        Self { meaning, declared: None, copied: None }
    }
}

impl PassedKey {
    fn name(&self) -> &Text {
        let (Self::Kept(name) | Self::Lost(name)) = self;
        name
    }
}

impl Relation {
    /// The columns that it is known to give, if it is an inner query.
    pub(crate) fn derived_columns(&self) -> impl Iterator<Item = &str> {
        self.derived.iter().flat_map(|derived| derived.columns.keys().map(Text::as_str))
    }

    pub(crate) fn has_unknown_columns(&self) -> bool {
        self.derived.as_ref().map_or(self.schema.is_schemaless(), |derived| derived.others.is_some())
    }

    /// Whether an inner query has put its rows into event time, and the reader names no `TIMESTAMP` of its own.
    pub(crate) fn is_in_event_time(&self) -> bool {
        self.options.timestamp.is_none() && self.derived.as_ref().is_some_and(|derived| derived.has_event_time)
    }

    /// The column of a stream or table that `column` is a plain copy of, through any number of queries.
    pub(crate) fn first_original(&self, column: Text) -> Option<Text> {
        let Some(derived) = &self.derived else { return Some(column) };
        let (origin, original) = derived.original_of(&column)?;
        origin.first_original(original)
    }

    /// The stream or table whose own `column` this one is, as far back as it can be followed.
    pub(crate) fn holder_of(&self, column: &Text) -> &Text {
        match self.derived.as_ref().and_then(|derived| derived.original_of(column)) {
            Some((origin, original)) if original == *column => origin.holder_of(column),
            _ => &self.name,
        }
    }
}

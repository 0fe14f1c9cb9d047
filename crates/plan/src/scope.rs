//! The sources of a statement, and which of their columns it uses.

use std::ops::{BitAnd, BitOr};
use std::sync::Arc;

use brooklet_core::data::{DataType, Field, Part, Text, did_you_mean};
use brooklet_sql::{Name, Select, Span};
use indexmap::IndexMap;

use super::logical::Phase;
use super::mutable::resolve;
use super::{Catalog, PlanError, Relation, RelationKind};

/// Each source takes a [`Part`], and joined rows grow with each.
const MAX_SOURCES: usize = 64;

/// The members that lead from a column to a value that is used; none for the column itself.
pub type Path = Vec<Text>;

/// Some of a statement's sources, by their positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SourceSet(u64);

impl SourceSet {
    pub fn only(source: usize) -> Self {
        Self(1 << source)
    }

    pub fn contains(self, source: usize) -> bool {
        self.0 & (1 << source) != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    /// The source, if there is exactly one.
    pub fn single(self) -> Option<usize> {
        self.iter().next().filter(|_| self.len() == 1)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MAX_SOURCES - self.0.leading_zeros() as usize).filter(move |&source| self.contains(source))
    }
}

impl FromIterator<usize> for SourceSet {
    fn from_iter<I: IntoIterator<Item = usize>>(sources: I) -> Self {
        sources.into_iter().map(Self::only).fold(Self::default(), BitOr::bitor)
    }
}

impl BitOr for SourceSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for SourceSet {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

#[derive(Default)]
pub struct Scope {
    /// In the order in which they are written, which is that of their parts.
    pub sources: Vec<Source>,
    /// The source whose rows set the rule in motion: the first, unless that is a scan table.
    pub driver: usize,
    /// Whether streams are joined by time, and not within a window.
    pub joins_by_time: bool,
    /// Whether the query is over history, and treats all its rows as one result.
    pub is_whole: bool,
    /// Whether each event of the driving stream gets through the joins, matched or not.
    pub keeps_every_event: bool,
    /// Whether the metadata in a row's envelope is read.
    pub reads_meta: bool,
    pub mentions: Vec<Mention>,
}

/// A place where a query names a column.
#[derive(Clone)]
pub struct Mention {
    pub column: Text,
    pub members: Path,
    /// The streams and tables that may have the column.
    pub holders: Vec<Text>,
    pub span: Span,
}

pub struct Source {
    pub relation: Arc<Relation>,
    pub part: Part,
    /// The alias, or else the name.
    pub label: Name,
    pub uses_meta: bool,
    /// Whether the rule joins the table as it was when the rule started.
    pub is_snapshot: bool,
    uses_all: bool,
    /// Whether the query reads it through `*`.
    pub has_wildcard: bool,
    used: IndexMap<Text, Vec<Path>>,
}

impl Source {
    pub fn new(relation: Arc<Relation>, part: Part, label: Name) -> Self {
        Self {
            relation,
            part,
            label,
            uses_meta: false,
            is_snapshot: false,
            uses_all: false,
            has_wildcard: false,
            used: IndexMap::new(),
        }
    }

    pub fn use_column(&mut self, name: &str, path: Path) {
        self.used.entry(name.into()).or_default().push(path);
    }

    pub fn use_all(&mut self, except: &[Text]) {
        let relation = self.relation.clone();
        self.has_wildcard = true;
        self.uses_all |= relation.schema.is_schemaless() || !relation.is_decoded();
        for name in relation.column_names().filter(|name| !except.iter().any(|it| it == name)) {
            self.use_column(name, Path::new());
        }
    }

    /// `None` for all.
    pub fn used_columns(&self) -> Option<Vec<Text>> {
        (!self.uses_all).then(|| self.used.keys().cloned().collect())
    }

    /// The declared columns that are used, each without the members that are not.
    pub fn used_fields(&self) -> Vec<Field> {
        let used = |field: &Field| {
            let paths: Vec<_> = self.used.get(&field.name)?.iter().map(Vec::as_slice).collect();
            Some(narrowed(field, &paths))
        };
        self.relation.schema.fields.iter().filter_map(used).collect()
    }

    /// The hidden column that holds this source's metadata in a joined row.
    pub fn meta_column(&self) -> Text {
        compact_str::format_compact!("meta of {}", self.part.0)
    }
}

fn narrowed(field: &Field, paths: &[&[Text]]) -> Field {
    let members = match &field.data_type {
        DataType::Struct(members) if paths.iter().all(|path| !path.is_empty()) => members,
        _ => return field.clone(),
    };
    let used = members.iter().filter_map(|member| {
        let onward: Vec<_> = paths.iter().filter(|path| path[0] == member.name).map(|path| &path[1..]).collect();
        (!onward.is_empty()).then(|| narrowed(member, &onward))
    });
    Field { name: field.name.clone(), data_type: DataType::Struct(used.collect()), default: None }
}

impl Scope {
    /// `queries` has, at the position of each source that is an inner query, the relation that stands for it.
    pub fn of(
        select: &Select,
        catalog: &dyn Catalog,
        is_rule: bool,
        queries: &[Option<Arc<Relation>>],
    ) -> Result<Self, PlanError> {
        let mut sources: Vec<Source> = Vec::new();
        for (position, written) in select.sources().enumerate() {
            let name = &written.name;
            let label = written.alias.as_ref().unwrap_or(&written.name);
            let relation = match queries.get(position) {
                Some(Some(query)) => query.clone(),
                _ => resolve(written, is_rule && sources.is_empty(), catalog)?,
            };
            if sources.iter().any(|source| source.label.text == label.text) {
                let message = format!("`{}` names two sources; give one of them another alias", label.text);
                return Err(PlanError::at(&label.span, message));
            }
            if sources.len() == MAX_SOURCES {
                let message = format!("a rule can join at most {MAX_SOURCES} sources; split it at a memory topic");
                return Err(PlanError::at(&name.span, message));
            }
            sources.push(Source::new(relation, Part(sources.len() as u8), label.clone()));
        }
        let kinds: Vec<_> = sources.iter().map(|source| source.relation.kind).collect();
        let driver = usize::from(kinds.starts_with(&[RelationKind::ScanTable, RelationKind::Stream]));
        Ok(Self { sources, driver, ..Self::default() })
    }

    /// A source goes by its alias, and also by its name where that is unambiguous.
    pub fn find(&self, qualifier: &str) -> Option<usize> {
        self.sources.iter().position(|source| source.label.text == qualifier).or_else(|| {
            let mut named = self.sources.iter().enumerate().filter(|(_, source)| source.relation.name == qualifier);
            named.next().filter(|_| named.next().is_none()).map(|(index, _)| index)
        })
    }

    pub fn require(&self, qualifier: &Name) -> Result<usize, PlanError> {
        self.find(&qualifier.text).ok_or_else(|| {
            let hint = did_you_mean(&qualifier.text, self.sources.iter().map(|source| source.label.text.as_str()));
            PlanError::at(&qualifier.span, format!("`{}` is not a source of this query{hint}", qualifier.text))
        })
    }

    pub fn all(&self) -> SourceSet {
        (0..self.sources.len()).collect()
    }

    pub fn streams(&self) -> SourceSet {
        self.all().iter().filter(|&source| self.sources[source].relation.kind == RelationKind::Stream).collect()
    }

    /// Whether its one stream is an inner query whose rows come several to a result.
    pub fn reads_results(&self) -> bool {
        let derived = self.sources.get(self.driver).and_then(|source| source.relation.derived.as_ref());
        derived.is_some_and(|derived| derived.gives_results) && self.streams().len() == 1
    }

    /// Whether several streams go into one window, and are paired when it closes.
    pub fn joins_in_window(&self) -> bool {
        !self.joins_by_time && self.streams().len() > 1
    }

    /// From when on a row holds the columns of all of `sources`. Before a window that joins streams, the rows of each
    /// are events of their own.
    pub fn phase_of_all(&self, sources: SourceSet) -> Phase {
        match sources.iter().map(|source| self.phase(source)).max().unwrap_or_default() {
            Phase::Event if self.joins_by_time => Phase::Streams,
            Phase::Streams if self.joins_in_window() && sources.len() == 1 => Phase::Event,
            phase => phase,
        }
    }

    /// Whether only the rows can tell which of `holders` has a column. The earliest wins if it declares the column.
    pub fn is_in_doubt(&self, holders: SourceSet, column: &str) -> bool {
        let declares = |source: usize| self.sources[source].relation.names_column(column);
        holders.len() > 1 && !holders.iter().next().is_some_and(declares)
    }

    /// The one source, or all.
    fn range(&self, source: Option<usize>) -> std::ops::Range<usize> {
        source.map_or(0..self.sources.len(), |index| index..index + 1)
    }

    /// From when on a row holds this source's columns.
    pub fn phase(&self, source: usize) -> Phase {
        match self.sources[source].relation.kind {
            _ if source == self.driver => Phase::Event,
            RelationKind::Stream => Phase::Streams,
            RelationKind::ScanTable | RelationKind::LookupTable => Phase::Joined,
        }
    }

    /// The sources that may have the column: at least one.
    pub fn holders<'a>(
        &'a self,
        source: Option<usize>,
        column: &str,
        span: &Span,
        aliases: impl Iterator<Item = &'a str>,
    ) -> Result<SourceSet, PlanError> {
        let holders: SourceSet =
            self.range(source).filter(|&index| self.sources[index].relation.may_have(column)).collect();
        if !holders.is_empty() {
            return Ok(holders);
        }
        let searched = &self.sources[self.range(source)];
        if searched.is_empty() {
            return Err(PlanError::at(span, format!("there is no row to read `{column}` from; a string needs quotes")));
        }
        let names: Vec<_> = searched.iter().map(|source| format!("`{}`", source.relation.name)).collect();
        let known = searched.iter().flat_map(|source| source.relation.column_names()).chain(aliases);
        let hint = match column.eq_ignore_ascii_case("nil") {
            true => "; to test for a missing value, use IS NULL or IS NOT NULL".to_owned(),
            false => did_you_mean(column, known),
        };
        Err(PlanError::at(span, format!("there is no column `{column}` in {}{hint}", names.join(" or "))))
    }
}

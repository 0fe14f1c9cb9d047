//! Statements as they were written. Names are not yet resolved and options not yet checked.

use std::collections::BTreeMap;
use std::ops::Range;

use brooklet_core::data::{Field, Text};
use serde_json::{Map, Value as Json};

use super::{Alter, Calendar, Emit, Expr, NamedQuery, ViewBody};

/// Byte offsets into the text that was parsed.
pub type Span = Range<usize>;

/// The text of each number that has more digits than a float is sure to keep, by the offset where it starts.
pub type LongNumbers = BTreeMap<usize, Text>;

/// A name, and where it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Name {
    pub text: Text,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Create(Create),
    Alter(Alter),
    Drop {
        object: Object,
        name: Name,
        if_exists: bool,
    },
    Show(Object),
    /// Without `STREAM` or `TABLE`, the name may be either.
    Describe {
        object: Option<Object>,
        name: Name,
    },
    Explain(Explain),
    Select(Box<Select>),
    Insert(Insert),
    Update(Update),
    Delete(Delete),
    /// `SYSTEM RELOAD` of one dictionary, or of all.
    Reload(Option<Name>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Object {
    Stream,
    Table,
    Link,
    Dictionary,
    View,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Explain {
    Relation { object: Object, name: Name },
    Select(Box<Select>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Create {
    pub object: Object,
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub fields: Vec<Field>,
    /// `None` without `WITH`.
    pub options: Option<Vec<CreateOption>>,
    pub settings: Vec<CreateOption>,
    pub form: CreateForm,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CreateForm {
    Plain,
    Mutable(Box<Mutable>),
    /// With the link's target.
    Link(Name),
    Dictionary(Box<DictionaryClauses>),
    View(Box<ViewBody>),
}

/// What a mutable stream has besides its columns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mutable {
    pub key: Vec<Name>,
    pub indexes: Vec<Vec<Name>>,
    /// The columns that have `DEFAULT now()`.
    pub default_to_now: Vec<Text>,
    /// The keywords that only tune Timeplus's storage, such as `FAMILY`.
    pub hints: Vec<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DictionaryClauses {
    pub primary_key: Vec<Name>,
    pub source: Component,
    pub layout: Component,
    /// The least and the most seconds.
    pub lifetime: Option<(u64, u64)>,
    pub settings: Map<String, Json>,
}

/// A dictionary's source or layout: `KIND(name value …)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Component {
    pub kind: Name,
    pub parameters: Map<String, Json>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CreateOption {
    pub name: Name,
    /// A bare number or boolean is held as its text.
    pub value: Text,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Insert {
    pub table: Name,
    /// Empty where the values follow the declared columns.
    pub columns: Vec<Name>,
    pub rows: Vec<Vec<Expr>>,
    /// The query that gives the rows, in place of `VALUES`.
    pub select: Option<Box<Select>>,
    pub long_numbers: LongNumbers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub table: Name,
    pub assignments: Vec<(Name, Expr)>,
    pub condition: Option<Expr>,
    pub long_numbers: LongNumbers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delete {
    pub table: Name,
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Select {
    /// Where its `SELECT` is written.
    pub span: Span,
    /// Those of a leading `WITH`.
    pub named_queries: Vec<NamedQuery>,
    /// Where `DISTINCT` is written, if it is.
    pub distinct: Option<Span>,
    pub items: Vec<SelectItem>,
    pub from: Source,
    pub joins: Vec<Join>,
    pub condition: Option<Expr>,
    pub alert: Option<Box<Alert>>,
    /// The keys of `GROUP BY`, without its window.
    pub group_by: Vec<Expr>,
    pub window: Option<Window>,
    pub having: Option<Expr>,
    pub emit: Option<Box<Emit>>,
    /// streamsql's options of event time.
    pub with: Vec<CreateOption>,
    pub order_by: Vec<OrderKey>,
    pub limit: Option<u64>,
    pub settings: Vec<CreateOption>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SelectItem {
    pub expr: Expr,
    pub alias: Option<Name>,
    pub invisible: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// Whether it is written `table(name)`.
    pub is_bounded: bool,
    pub name: Name,
    pub alias: Option<Name>,
    /// A subquery, or the queries of a `UNION ALL`. A source that is given by its name has none.
    pub branches: Vec<Select>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub kind: JoinKind,
    pub source: Source,
    pub on: Option<Expr>,
    /// The span of time after `WITHIN`.
    pub within: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Cross,
    LeftSemi,
    RightSemi,
    LeftAnti,
    RightAnti,
    Asof,
    LeftAsof,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OrderKey {
    pub expr: Expr,
    pub descending: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub keys: Vec<Expr>,
    pub kind: AlertKind,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AlertKind {
    /// With neither `clear` nor `clear_silence`, it clears when `raise` is false.
    Threshold {
        raise: Expr,
        raise_after: Lasting,
        clear: Option<Expr>,
        clear_after: Lasting,
        /// The milliseconds of `CLEAR WHEN SILENT FOR`.
        clear_silence: Option<i64>,
    },
    Silence {
        millis: i64,
    },
}

/// For how long a condition must hold: whichever of these is reached first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lasting {
    pub rows: Option<u64>,
    pub millis: Option<i64>,
}

/// `OVER (…)`, after a call or a window.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Over {
    pub partition_by: Vec<Expr>,
    pub when: Option<Expr>,
    pub order_by: Vec<OrderKey>,
}

/// A window call. `E` is the form of its expressions: as written, or as the planner lowered them.
#[derive(Clone, Debug, PartialEq)]
pub struct Window<E = Expr> {
    pub kind: WindowKind<E>,
    pub filter: Option<E>,
    pub when: Option<E>,
    pub partition_by: Vec<E>,
    /// Where `FILL LINEAR` is written, if it is.
    pub linear_fill: Option<Span>,
    /// Spelled as in streamsql, where joins and `WHERE` come first and an empty window is not sent.
    pub is_streamsql: bool,
    pub span: Span,
}

/// A century, in milliseconds.
pub const MAX_WINDOW: u64 = 36_525 * 86_400_000;

/// Sizes are as written: they may be 0, or overflow when multiplied by their unit.
#[derive(Clone, Debug, PartialEq)]
pub enum WindowKind<E = Expr> {
    Tumbling { unit: TimeUnit, length: u64 },
    Hopping { unit: TimeUnit, length: u64, hop: u64 },
    Sliding { unit: TimeUnit, length: u64, delay: Option<u64> },
    Session { unit: TimeUnit, max: u64, timeout: u64 },
    Count { size: u64, every: Option<u64> },
    State { open: E, close: Option<E> },
    Calendar(Calendar),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    /// Of a size written as a duration. Its windows count from the epoch.
    EpochMillisecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
}

impl TimeUnit {
    pub fn millis(self) -> u64 {
        match self {
            Self::EpochMillisecond | Self::Millisecond => 1,
            Self::Second => 1000,
            Self::Minute => 60_000,
            Self::Hour => 3_600_000,
            Self::Day => 86_400_000,
        }
    }
}

impl Create {
    pub fn dictionary(&self) -> Option<&DictionaryClauses> {
        if let CreateForm::Dictionary(clauses) = &self.form { Some(clauses) } else { None }
    }
}

impl Object {
    /// As replies spell it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Stream => "Stream",
            Self::Table => "Table",
            Self::Link => "Link",
            Self::Dictionary => "Dictionary",
            Self::View => "View",
        }
    }
}

impl JoinKind {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::Inner => "INNER",
            Self::Left => "LEFT",
            Self::Right => "RIGHT",
            Self::Full => "FULL",
            Self::Cross => "CROSS",
            Self::LeftSemi => "LEFT SEMI",
            Self::RightSemi => "RIGHT SEMI",
            Self::LeftAnti => "LEFT ANTI",
            Self::RightAnti => "RIGHT ANTI",
            Self::Asof => "ASOF",
            Self::LeftAsof => "LEFT ASOF",
        }
    }

    /// Whether only a join of streams by time can be of this kind.
    pub fn needs_time(self) -> bool {
        !matches!(self, Self::Inner | Self::Left | Self::Right | Self::Full | Self::Cross)
    }
}

impl Select {
    /// The source of `FROM`, then those of the joins.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        std::iter::once(&self.from).chain(self.joins.iter().map(|join| &join.source))
    }
}

impl Alert {
    pub fn is_of_silence(&self) -> bool {
        matches!(self.kind, AlertKind::Silence { .. })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let conditions = match &self.kind {
            AlertKind::Threshold { raise, clear, .. } => [Some(raise), clear.as_ref()],
            AlertKind::Silence { .. } => [None, None],
        };
        self.keys.iter().chain(conditions.into_iter().flatten())
    }
}

impl Lasting {
    pub const AT_ONCE: Self = Self { rows: Some(1), millis: None };
}

impl<E> Window<E> {
    pub fn expressions(&self) -> impl Iterator<Item = &E> {
        let (open, close) = match &self.kind {
            WindowKind::State { open, close } => (Some(open), close.as_ref()),
            _ => (None, None),
        };
        open.into_iter().chain(close).chain(&self.filter).chain(&self.when).chain(&self.partition_by)
    }

    pub fn try_map<'a, T, X>(&'a self, mut map: impl FnMut(&'a E) -> Result<T, X>) -> Result<Window<T>, X> {
        let kind = match self.kind {
            WindowKind::Tumbling { unit, length } => WindowKind::Tumbling { unit, length },
            WindowKind::Hopping { unit, length, hop } => WindowKind::Hopping { unit, length, hop },
            WindowKind::Sliding { unit, length, delay } => WindowKind::Sliding { unit, length, delay },
            WindowKind::Session { unit, max, timeout } => WindowKind::Session { unit, max, timeout },
            WindowKind::Count { size, every } => WindowKind::Count { size, every },
            WindowKind::Calendar(ref calendar) => WindowKind::Calendar(calendar.clone()),
            WindowKind::State { ref open, ref close } => {
                WindowKind::State { open: map(open)?, close: close.as_ref().map(&mut map).transpose()? }
            }
        };
        Ok(Window {
            kind,
            filter: self.filter.as_ref().map(&mut map).transpose()?,
            when: self.when.as_ref().map(&mut map).transpose()?,
            partition_by: self.partition_by.iter().map(&mut map).collect::<Result<_, _>>()?,
            linear_fill: self.linear_fill.clone(),
            is_streamsql: self.is_streamsql,
            span: self.span.clone(),
        })
    }
}

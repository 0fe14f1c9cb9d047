//! A stream or table as the catalog knows it.

use std::sync::Arc;

use brooklet_core::data::{DataType, Field, PARTITION_LEVEL, Schema, Text, did_you_mean, nearest};
use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::{Converter, Strictness, TimeReader};
use brooklet_sql::{self as sql, Create, Object, Parsed, Statement, ViewBody};
use brooklet_table::StreamLayout;
use jiff::tz::TimeZone;

use super::compose::Derived;
use super::options::Written;
use super::source_traits::{BUCKET_TYPE, DefaultTableKind};
use super::{DictionarySpec, PlanError, RelationOptions};

#[derive(Clone, Debug, PartialEq)]
pub struct Relation {
    pub name: Text,
    pub kind: RelationKind,
    pub schema: Schema,
    /// For the rows between the nodes of a graph, which may have any columns: those that their stream declares.
    pub(super) upstream_schema: Schema,
    pub options: RelationOptions,
    pub mutable: Option<Arc<StreamLayout>>,
    /// A link's target.
    pub link: Option<Text>,
    /// For a table that several nodes share, the bucket that holds its rows.
    pub bucket: Option<Text>,
    /// Warnings about what its statement asks for in vain.
    pub notes: Vec<Diagnostic>,
    pub dictionary: Option<Box<DictionarySpec>>,
    /// The query of a view, which is a stream to whatever does not plan it.
    pub view: Option<Arc<ViewBody>>,
    /// Set where it stands for an inner query, within the plan of that query's reader.
    pub(super) derived: Option<Arc<Derived>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    Stream,
    /// Each rule keeps its own copy of the latest rows.
    ScanTable,
    /// One for all rules, asked by key.
    LookupTable,
}

impl Relation {
    pub fn define(create: &Create) -> Result<Self, PlanError> {
        let name = &create.name;
        if !name.text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '-') {
            let message = format!("`{}` cannot be a name; use ASCII letters, digits, `_` and `-`", name.text);
            return Err(PlanError::at(&name.span, message));
        }
        let written = Written::of(create)?;
        let options = RelationOptions::read(create, &written)?;
        let dictionary = create.dictionary().map(|it| DictionarySpec::read(create, it).map(Box::new)).transpose()?;
        let is_lookup_by_default = match options.traits().table_kind {
            DefaultTableKind::Scan => false,
            DefaultTableKind::LookupIfKeyed => !options.key.is_empty(),
            DefaultTableKind::Lookup => true,
        };
        let kind = match (create.object, written.choice("KIND", &["scan", "lookup"])?) {
            (Object::Stream | Object::View, _) => RelationKind::Stream,
            (Object::Link | Object::Dictionary, _) | (Object::Table, Some("lookup")) => RelationKind::LookupTable,
            (Object::Table, None) if is_lookup_by_default => RelationKind::LookupTable,
            (Object::Table, _) => RelationKind::ScanTable,
        };
        let mut relation = Self {
            name: name.text.clone(),
            kind,
            schema: Schema { fields: create.fields.clone() },
            options,
            dictionary,
            mutable: None,
            link: None,
            view: None,
            derived: None,
            bucket: None,
            notes: Vec::new(),
            upstream_schema: Schema::default(),
        };
        if kind == RelationKind::LookupTable && relation.options.source_type == BUCKET_TYPE {
            relation.share_table();
        }
        relation.check().map_err(|(option, message)| written.refuse(option, message))?;
        relation.extend(create).map(|()| relation)
    }

    /// One that has no schema and reads no source, for a query whose names are not declared.
    pub fn implied(name: &str, kind: RelationKind) -> Self {
        let pattern = match sql::parse("CREATE STREAM stream ()", &Default::default()).as_deref() {
            Ok([Parsed { statement: Statement::Create(create), .. }]) => Self::define(create).ok(),
            _ => None,
        };
        Self { name: name.into(), kind, ..pattern.expect("the statement is fixed") }
    }

    /// The option at fault, and why.
    fn check(&self) -> Result<(), (&'static str, String)> {
        let Self { kind, schema, options, .. } = self;
        if options.format == "binary" {
            if *kind != RelationKind::Stream {
                return Err((
                    "FORMAT",
                    "a table cannot have FORMAT=\"binary\", which gives no columns to join on".into(),
                ));
            }
            if !matches!(schema.fields[..], [] | [Field { data_type: DataType::Bytea, .. }]) {
                return Err(("FORMAT", "a binary stream takes one BYTEA column for the payload, or no columns".into()));
            }
        }
        if options.format == "auto" && options.topic_levels.has("value") {
            let message =
                "a level named `value` would replace each bare value that FORMAT=\"auto\" reads; rename the level";
            return Err(("DATASOURCE", message.into()));
        }
        if *kind == RelationKind::LookupTable {
            if !options.topic_levels.is_empty() {
                let remedy = "name the levels in a stream, and have a rule write its rows to the table";
                return Err((
                    "DATASOURCE",
                    format!("a table with a KEY takes its columns from the rows alone; {remedy}"),
                ));
            }
            if options.written.contains_key("KIND") && options.source_type == "memory" && options.key.is_empty() {
                return Err(("KIND", "a memory lookup table needs a key; add KEY=\"column\"".into()));
            }
            // A table's rows may hold undeclared columns, so only what looks like a slip is refused.
            let is_slip = |column: &&Text| !self.may_have(column) && nearest(column, schema.names()).is_some();
            if let Some(column) = options.key.iter().find(is_slip) {
                let hint = did_you_mean(column, schema.names());
                return Err(("KEY", format!("KEY names `{column}`, which is not a declared column{hint}")));
            }
        } else if options.written.contains_key("PERSIST") {
            return Err(("PERSIST", "PERSIST applies only to a table with a KEY; remove it".into()));
        }
        match &options.partition_key {
            Some(_) if *kind != RelationKind::Stream => {
                return Err((
                    "PARTITION_KEY",
                    "only a stream is partitioned; each node needs the whole of a table".into(),
                ));
            }
            Some(column) if column.contains(',') || !self.may_have(column) => {
                let hint = did_you_mean(column, schema.names());
                return Err(("PARTITION_KEY", format!("PARTITION_KEY must be one column of the stream{hint}")));
            }
            Some(_) if !options.traits().reads_by_partition && options.datasource.contains(PARTITION_LEVEL) => {
                let remedy = "write `+`, and each node keeps its own rows";
                return Err(("DATASOURCE", format!("only a nats stream can have {PARTITION_LEVEL}; {remedy}")));
            }
            None if options.traits().reads_by_partition && options.datasource.contains(PARTITION_LEVEL) => {
                return Err((
                    "DATASOURCE",
                    format!("{PARTITION_LEVEL} needs PARTITION_KEY, the column that decides it"),
                ));
            }
            _ => {}
        }
        super::time_key::check_option(self).map_err(|error| ("WATERMARK_KEY", error.text()))?;
        self.time_reader(&TimeZone::UTC).map(drop).map_err(|error| ("TIMESTAMP_FORMAT", error.text()))
    }

    /// One for each option that eKuiper accepts here, and that has no effect.
    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let is_lookup = self.kind == RelationKind::LookupTable;
        let is_strict_in_vain = self.options.strict_validation && (is_lookup || self.schema.is_schemaless());
        let idle = [
            ("KEY", !is_lookup, "a lookup table"),
            ("KIND", self.kind == RelationKind::Stream, "a table"),
            ("RETAIN_SIZE", self.kind != RelationKind::ScanTable, "a scan table"),
            ("STRICT_VALIDATION", is_strict_in_vain, "a stream or scan table that declares its columns"),
            ("TIMESTAMP", self.kind != RelationKind::Stream, "a stream"),
        ];
        let idle =
            idle.into_iter().filter(|(option, is_idle, _)| *is_idle && self.options.written.contains_key(option));
        idle.map(|(option, _, owner)| format!("{option} has no effect on `{}`: it is for {owner}", self.name))
    }

    pub fn object(&self) -> Object {
        match self.kind {
            _ if self.view.is_some() => Object::View,
            RelationKind::Stream => Object::Stream,
            _ if self.dictionary.is_some() => Object::Dictionary,
            _ => Object::Table,
        }
    }

    /// True for a dictionary, and for a lookup table whose rows are in another system.
    pub fn is_remote(&self) -> bool {
        self.kind == RelationKind::LookupTable && !matches!(self.options.source_type.as_str(), "memory" | "link")
    }

    /// A mutable stream is a stream as well as a table, and a link is a table too.
    pub fn answers_to(&self, object: Object) -> bool {
        object == self.object()
            || (object == Object::Stream && self.mutable.is_some())
            || (object == Object::Link && self.link.is_some())
    }

    pub(super) fn may_have(&self, column: &str) -> bool {
        self.has_unknown_columns() || self.names_column(column)
    }

    /// Whether rows come as bytes that are decoded. The rows of other sources keep their own types
    /// and their undeclared columns, as in eKuiper.
    pub(super) fn is_decoded(&self) -> bool {
        self.kind != RelationKind::LookupTable && self.options.traits().is_decoded
    }

    pub(super) fn time_reader(&self, zone: &TimeZone) -> Result<TimeReader, PlanError> {
        let reader = TimeReader::new(self.options.timestamp_format.as_deref(), zone).map_err(PlanError::new)?;
        Ok(reader.counting_in(self.options.timestamp_unit))
    }

    pub(super) fn converter(&self, strictness: Strictness, zone: &TimeZone) -> Result<Converter, PlanError> {
        Ok(Converter::new(strictness, self.time_reader(zone)?))
    }
}

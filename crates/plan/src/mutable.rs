//! Mutable streams and links as relations, and what their names stand for in a query.

use std::sync::Arc;

use brooklet_core::data::{DataType, Field, Refined, did_you_mean};
use brooklet_core::diagnostic::Kind;
use brooklet_expr::Strictness;
use brooklet_sql::{self as sql, Create, CreateForm, Mutable, Name};
use brooklet_table::{DELTA, StreamLayout};
use foldhash::HashSet;
use jiff::tz::TimeZone;

use super::settings::{Settings, no_effect, wrong_value};
use super::{Catalog, PlanError, Relation, RelationKind};

/// Each costs every write, and on disk its number takes one byte.
const MAX_INDEXES: usize = 32;

impl Relation {
    /// Takes in what only Timeplus's and YTsaurus's statements have.
    pub(super) fn extend(&mut self, create: &Create) -> Result<(), PlanError> {
        self.convert_defaults(&create.name)?;
        if self.dictionary.is_some() {
            return Ok(());
        }
        let mut settings = Settings::of(&create.settings);
        match &create.form {
            CreateForm::Mutable(mutable) => {
                let mut layout = self.layout(&create.name, mutable, &mut settings)?;
                self.share_stream(&create.name, &mut layout, &mut settings)?;
                self.kind = RelationKind::LookupTable;
                self.options.key = layout.names(&layout.key);
                self.mutable = Some(Arc::new(layout));
                if mutable.hints.contains(&"UNIQUE") {
                    let message = "an index cannot be UNIQUE: several rows may share its values; remove UNIQUE, or \
                                   make those columns the PRIMARY KEY";
                    return Err(PlanError::at(&create.name.span, message));
                }
                self.notes.extend(mutable.hints.iter().copied().map(no_effect));
            }
            CreateForm::View(body) => {
                self.options.source_type = "view".into();
                self.view = Some(Arc::new(*body.clone()));
            }
            CreateForm::Link(target) => {
                self.options.source_type = "link".into();
                self.link = Some(target.text.clone());
            }
            _ => {}
        }
        self.notes.extend(settings.finish_create()?);
        self.notes.dedup();
        Ok(())
    }

    /// A time stays as it was written, since its meaning depends on the server's zone.
    fn convert_defaults(&mut self, name: &Name) -> Result<(), PlanError> {
        let mut converter = self.converter(Strictness::Cast, &TimeZone::UTC)?;
        for Field { name: column, data_type, default } in &mut self.schema.fields {
            let Some(written) = default else { continue };
            let converted = converter.convert(written, data_type);
            let converted =
                converted.map_err(|it| PlanError::at(&name.span, format!("the DEFAULT of `{column}`: {it}")))?;
            if *data_type != DataType::DateTime {
                *written = converted;
            }
        }
        Ok(())
    }

    fn layout(&self, name: &Name, mutable: &Mutable, settings: &mut Settings<'_>) -> Result<StreamLayout, PlanError> {
        if self.schema.field(DELTA).is_some() {
            return Err(PlanError::at(&name.span, format!("`{DELTA}` marks the stream's changes; rename that column")));
        }
        if let Some(index) = mutable.indexes.get(MAX_INDEXES) {
            return Err(PlanError::at(&index[0].span, format!("a stream can have at most {MAX_INDEXES} indexes")));
        }
        let fields = &self.schema.fields;
        let seconds = settings.read::<i32>("ttl_seconds", "a whole number of seconds, or -1 for none")?;
        let ttl = seconds.filter(|&seconds| seconds > 0).map(|seconds| i64::from(seconds) * 1000);
        let mut column_setting = |setting, wanted, fits: &dyn Fn(&DataType) -> bool| {
            let Some(setting) = settings.take(setting) else { return Ok(None) };
            let position = self.column(&Name { text: setting.value.clone(), span: setting.name.span.clone() })?;
            fits(&fields[position].data_type).then_some(Some(position)).ok_or_else(|| wrong_value(setting, wanted))
        };
        let version = column_setting("version_column", "a column of numbers, times or strings", &|it| {
            is_time(it) || matches!(it, DataType::Float | DataType::String)
        })?;
        let wanted = "a column of times or epoch milliseconds, and needs ttl_seconds";
        let ttl_column = column_setting("ttl_column", wanted, &|it| is_time(it) && ttl.is_some())?;
        let keeps_first_of_version = settings.flag("late_insert_overrides")? == Some(false);
        if keeps_first_of_version && version.is_none() {
            return Err(PlanError::at(
                &name.span,
                "`late_insert_overrides` settles a tie of versions; add version_column",
            ));
        }
        Ok(StreamLayout {
            name: self.name.clone(),
            fields: fields.clone(),
            default_to_now: (0..fields.len()).filter(|&it| mutable.default_to_now.contains(&fields[it].name)).collect(),
            key: self.key_columns(&mutable.key)?,
            indexes: mutable.indexes.iter().map(|index| self.key_columns(index)).collect::<Result<_, _>>()?,
            ttl,
            ttl_column,
            version,
            keeps_first_of_version,
            is_on_disk: settings.choice("storage", &["memory", "disk"])? == Some(1),
            is_shared: false,
        })
    }

    fn column(&self, Name { text, span }: &Name) -> Result<usize, PlanError> {
        self.schema.names().position(|name| name == text).ok_or_else(|| {
            let hint = did_you_mean(text, self.schema.names());
            PlanError::at(span, format!("`{text}` is not a declared column{hint}"))
        })
    }

    fn key_columns(&self, names: &[Name]) -> Result<Vec<usize>, PlanError> {
        let mut seen = HashSet::default();
        let position = |name: &Name| {
            let position = self.column(name)?;
            let problem = match &self.schema.fields[position].data_type {
                nested if nested.is_nested() => "holds arrays or objects, which cannot be in a key or an index",
                _ if !seen.insert(position) => "is named twice",
                _ => return Ok(position),
            };
            Err(PlanError::at(&name.span, format!("the column `{}` {problem}", name.text)))
        };
        names.iter().map(position).collect()
    }

    /// The lines that `DESCRIBE` adds, each a name and a value.
    pub(super) fn particulars(&self) -> Vec<(&'static str, String)> {
        let Some(layout) = &self.mutable else {
            return self.link.iter().map(|it| ("target", it.to_string())).collect();
        };
        let list = |positions: &[usize]| layout.names(positions).join(", ");
        let indexes: Vec<_> = layout.indexes.iter().map(|index| format!("({})", list(index))).collect();
        let mut lines = vec![
            ("key", list(&layout.key)),
            ("indexes", indexes.join(", ")),
            ("storage", if layout.is_on_disk { "disk" } else { "memory" }.to_owned()),
            ("ttl_seconds", layout.ttl.map_or_else(String::new, |ttl| (ttl / 1000).to_string())),
            ("ttl_column", list(layout.ttl_column.as_slice())),
            ("version_column", list(layout.version.as_slice())),
            ("nats_bucket", self.bucket.as_deref().unwrap_or_default().to_owned()),
        ];
        lines.retain(|(_, value)| !value.is_empty());
        lines
    }
}

fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::DateTime | DataType::BigInt | DataType::Refined(Refined::Integer { .. }))
}

/// A link as its target, under its own name. Any other relation stays as it is.
pub(super) fn followed(relation: Arc<Relation>, catalog: &dyn Catalog) -> Arc<Relation> {
    let Some(target) = relation.link.as_ref().and_then(|target| catalog.relation(target)) else { return relation };
    Arc::new(Relation { name: relation.name.clone(), link: relation.link.clone(), ..Relation::clone(&target) })
}

/// What `written` stands for. A mutable stream that `starts_rule` is the stream of its changes.
pub(super) fn resolve(
    written: &sql::Source,
    starts_rule: bool,
    catalog: &dyn Catalog,
) -> Result<Arc<Relation>, PlanError> {
    let span = &written.name.span;
    let relation = catalog.relation(&written.name.text).ok_or_else(|| {
        let name = &written.name.text;
        if brooklet_sql::results_rule(name).is_some() {
            let remedy = "have that rule send to a memory topic, and read the topic as a stream";
            return PlanError::at(span, format!("{name} is the past, which only a query can start from; {remedy}"));
        }
        let hint = did_you_mean(name, catalog.names().iter().map(String::as_str));
        PlanError::at(span, format!("there is no stream or table named `{name}`{hint}"))
            .with_kind(Kind::Missing(name.as_str().into()))
    })?;
    let relation = followed(relation, catalog);
    if written.is_bounded && relation.kind != RelationKind::LookupTable && !catalog.has_history() {
        return Err(no_rows_for_table(&relation.name, span));
    }
    if relation.mutable.is_none() || relation.link.is_some() || written.is_bounded || !starts_rule {
        return Ok(relation);
    }
    let mut changes = Relation { kind: RelationKind::Stream, ..Relation::clone(&relation) };
    changes.schema.fields.push(Field { name: DELTA.into(), data_type: DataType::BigInt, default: None });
    changes.options.key.clear();
    Ok(Arc::new(changes))
}

/// The refusal of `table(name)` anywhere but in a query over history.
pub(crate) fn no_rows_for_table(name: &str, span: &brooklet_sql::Span) -> PlanError {
    let remedy = "put it after FROM in a query; a rule takes the option warmUp, or joins a mutable stream";
    PlanError::at(span, format!("table({name}) reads history, which only a query can start from; {remedy}"))
}

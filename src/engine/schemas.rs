//! The catalog's protobuf schemas. A running rule keeps those that it started with.

use serde::Deserialize;

use super::draft::{Draft, OnConflict};
use super::error::{EngineError, Result};
use super::records::{self, Write};
use super::{Core, Engine, blocking};
use crate::codec::{SchemaFile, Schemas};
use crate::plan::Catalog;
use crate::store::{Section, Store};

pub const PROTOBUF: &str = "protobuf";

/// A schema as eKuiper's routes and export files give it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchemaRequest {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub name: Option<String>,
    pub content: Option<String>,
    pub file: Option<String>,
    pub so_file: Option<String>,
    pub version: Option<String>,
}

pub fn load(store: &Store) -> Result<Schemas> {
    let read = |(name, bytes): (String, Vec<u8>)| records::decode(&name, &bytes).map(|file| (name, Some(file)));
    Ok(Schemas::default().with(store.list(Section::Schemas)?.into_iter().map(read).collect::<Result<Vec<_>>>()?))
}

/// What turns the stored schemas into `new`.
pub fn writes(old: &Schemas, new: &Schemas) -> Vec<Write> {
    let dropped = old.iter().filter(|(name, _)| new.get(name).is_none()).map(|(name, _)| (name, None));
    let changed = new.iter().filter(|(name, file)| old.get(name) != Some(file));
    let changed = changed.map(|(name, file)| (name, Some(records::encode(file))));
    dropped.chain(changed).map(|(name, record)| (Section::Schemas, name.to_owned(), record)).collect()
}

pub fn check_schema_type(kind: &str) -> Result<()> {
    match kind {
        PROTOBUF => Ok(()),
        _ => {
            Err(EngineError::Invalid(format!("the schema type {kind:?} is not supported; the only type is {PROTOBUF}")))
        }
    }
}

fn not_found(name: &str, schemas: &Schemas) -> EngineError {
    EngineError::not_found("schema", name, &Vec::from_iter(schemas.iter().map(|(name, _)| name.to_owned())))
}

impl SchemaRequest {
    /// Its name and its text. Blocking, where the text is in a file.
    pub(super) fn resolve(self, core: &Core) -> Result<(String, SchemaFile)> {
        let invalid = |reason: &str| Err(EngineError::invalid(reason));
        let given = |member: Option<String>| member.filter(|text| !text.is_empty());
        check_schema_type(self.kind.as_deref().unwrap_or(PROTOBUF))?;
        let name = self.name.unwrap_or_default();
        if name.is_empty() || !name.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it)) {
            return invalid("a schema needs a `name` of letters, digits, `_` and `-`");
        }
        if given(self.so_file).is_some() {
            return invalid("`soFile` is a Go plugin, which is not supported; leave it out, and give the .proto text");
        }
        let content = match (given(self.content), given(self.file)) {
            (Some(content), _) => content,
            (None, Some(location)) if location.ends_with(".zip") => {
                return invalid("a zip is not supported; store each .proto file as a schema of its own");
            }
            (None, Some(location)) => core.read_location(&location)?,
            (None, None) => {
                return invalid("a schema needs its .proto text as `content`, or a file:// address as `file`");
            }
        };
        Ok((name, SchemaFile { content, version: self.version.unwrap_or_default() }))
    }
}

impl Draft<'_> {
    /// Stores all or none, so that they may import each other.
    pub fn put_schemas(&mut self, files: Vec<(String, SchemaFile)>, on_conflict: OnConflict) -> Result<()> {
        let old = self.schemas();
        let new = old.with(files.iter().map(|(name, file)| (name.clone(), Some(file.clone()))));
        for (name, file) in &files {
            let conflict = match old.get(name) {
                Some(_) if on_conflict == OnConflict::Refuse => {
                    format!("schema `{name}` already exists; replace it with PUT /schemas/{PROTOBUF}/{name}")
                }
                Some(old) if old.version > file.version => {
                    format!("schema `{name}` has version {:?}, and {:?} is older", old.version, file.version)
                }
                _ => {
                    new.check(name).map_err(EngineError::invalid)?;
                    continue;
                }
            };
            return Err(EngineError::Invalid(conflict));
        }
        self.set_schemas(new);
        Ok(())
    }

    pub fn drop_schema(&mut self, name: &str) -> Result<()> {
        let old = self.schemas();
        old.get(name).ok_or_else(|| not_found(name, &old))?;
        self.set_schemas(old.with([(name.to_owned(), None)]));
        Ok(())
    }
}

impl Engine {
    pub fn schemas(&self) -> Schemas {
        self.core.schemas()
    }

    pub fn schema_file(&self, name: &str) -> Result<SchemaFile> {
        let schemas = self.schemas();
        schemas.get(name).cloned().ok_or_else(|| not_found(name, &schemas))
    }

    /// Returns whether the schema is new.
    pub async fn put_schema(&self, request: SchemaRequest, may_replace: bool) -> Result<bool> {
        let core = self.core.clone();
        let (name, file) = blocking(move || request.resolve(&core)).await?;
        self.in_turn(move |control| {
            Box::pin(async move {
                let mut draft = control.draft();
                let is_new = draft.schemas().get(&name).is_none();
                draft.put_schemas(
                    vec![(name, file)],
                    if may_replace { OnConflict::Replace } else { OnConflict::Refuse },
                )?;
                let changes = draft.finish();
                control.commit(changes).await.map(|_| is_new)
            })
        })
        .await
    }

    pub async fn drop_schema(&self, name: String) -> Result<()> {
        self.in_turn(move |control| {
            Box::pin(async move {
                let mut draft = control.draft();
                draft.drop_schema(&name)?;
                let changes = draft.finish();
                control.commit(changes).await.map(drop)
            })
        })
        .await
    }
}

//! The catalog's protobuf schemas. After a change through REST, a running rule keeps those that it
//! started with, as it does its streams.

use brooklet_codec::{SchemaFile, Schemas};
use brooklet_core::data::Text;
use brooklet_plan::Catalog;
use brooklet_store::{Section, Store};
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::catalog::Origin;
use super::draft::{Changes, Draft, OnConflict};
use super::error::{EngineError, Result};
use super::records::{self, Write};
use super::{Controller, Core, Engine, blocking};

pub const PROTOBUF: &str = "protobuf";

/// A schema as eKuiper's routes and export files give it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchemaRequest {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub name: Option<String>,
    pub content: Option<String>,
    #[serde(alias = "filePath")]
    pub file: Option<String>,
    #[serde(alias = "soPath")]
    pub so_file: Option<String>,
    pub version: Option<String>,
}

pub fn load(store: &Store) -> Result<Schemas> {
    let read = |(name, bytes): (String, Vec<u8>)| records::decode(&name, &bytes).map(|file| (name, Some(file)));
    Ok(Schemas::default().with(store.list(Section::Schemas)?.into_iter().map(read).collect::<Result<Vec<_>>>()?))
}

/// What turns the stored schemas into `new`.
pub fn writes(old: &Schemas, new: &Schemas) -> Vec<Write> {
    old.differences(new).map(|name| (Section::Schemas, name.to_owned(), new.get(name).map(records::encode))).collect()
}

pub fn check_schema_type(kind: &str) -> Result<()> {
    match kind {
        PROTOBUF => Ok(()),
        _ => {
            Err(EngineError::Invalid(format!("the schema type {kind:?} is not supported; the only type is {PROTOBUF}")))
        }
    }
}

/// In eKuiper's form, which [`SchemaRequest`] reads.
pub fn shown(name: &str, file: &SchemaFile) -> Json {
    let mut shown = json!({"type": PROTOBUF, "name": name, "content": file.content});
    if !file.version.is_empty() {
        shown["version"] = file.version.as_str().into();
    }
    shown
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
        check_schema_name(&name)?;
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
        Ok((name, SchemaFile { content, version: self.version.unwrap_or_default(), owner: None }))
    }
}

pub fn check_schema_name(name: &str) -> Result<()> {
    match !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it)) {
        true => Ok(()),
        false => Err(EngineError::invalid("a schema needs a `name` of letters, digits, `_` and `-`")),
    }
}

/// Refuses a change by anyone but the rule file that the schema comes from.
fn admit(name: &str, old: &SchemaFile, changer: Option<&Text>) -> Result<(), String> {
    let origin = |owner: Option<&Text>| owner.cloned().map_or(Origin::Api, Origin::File);
    origin(old.owner.as_ref()).admit(&origin(changer), name)
}

fn check_replacement(name: &str, old: &SchemaFile, new: &SchemaFile, on_conflict: OnConflict) -> Result<(), String> {
    admit(name, old, new.owner.as_ref())?;
    if on_conflict == OnConflict::Refuse {
        return Err(format!("schema `{name}` already exists; replace it with PUT /schemas/{PROTOBUF}/{name}"));
    }
    if new.owner.is_none() && old.version > new.version {
        return Err(format!("schema `{name}` has version {:?}, and {:?} is older", old.version, new.version));
    }
    Ok(())
}

impl Draft<'_> {
    /// Stores all or none, so that they may import each other. An error has the index of the one that failed.
    pub fn put_schemas(
        &mut self,
        files: &[(String, SchemaFile)],
        on_conflict: OnConflict,
    ) -> Result<(), (usize, EngineError)> {
        let old = self.schemas();
        let new = old.with(files.iter().map(|(name, file)| (name.clone(), Some(file.clone()))));
        for (index, (name, file)) in files.iter().enumerate() {
            let failed = |reason| (index, EngineError::Invalid(reason));
            if files[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(failed(format!("there are two schemas named `{name}`; rename or remove one")));
            }
            old.get(name).map_or(Ok(()), |old| check_replacement(name, old, file, on_conflict)).map_err(failed)?;
        }
        for (index, (name, _)) in files.iter().enumerate() {
            new.check(name).map_err(|error| (index, EngineError::invalid(error)))?;
        }
        self.set_schemas(new);
        Ok(())
    }

    pub fn drop_schemas(&mut self, is_dropped: impl Fn(&str, &SchemaFile) -> bool) {
        let old = self.schemas();
        let dropped = old.iter().filter(|(name, file)| is_dropped(name, file));
        self.set_schemas(old.with(dropped.map(|(name, _)| (name.to_owned(), None))));
    }
}

impl Controller {
    /// The running rules that need a schema of which `changes` has another text.
    pub(super) fn users_of_changed_schemas(&self, changes: &Changes) -> Vec<Text> {
        let old = self.core.schemas();
        let Some(new) = changes.schemas.as_ref().filter(|new| old.differences(new).next().is_some()) else {
            return Vec::new();
        };
        let is_changed = |name: &String| new.get(name).zip(old.get(name)).is_some_and(|(a, b)| a.content != b.content);
        let is_affected = |id: &&Text| self.core.replan(id).is_ok_and(|it| it.schemas.iter().any(is_changed));
        self.runs.keys().filter(is_affected).cloned().collect()
    }
}

impl Engine {
    pub fn schemas(&self) -> Schemas {
        self.core.schemas()
    }

    pub fn show_schema(&self, name: &str) -> Result<Json> {
        let schemas = self.schemas();
        schemas.get(name).map(|file| shown(name, file)).ok_or_else(|| not_found(name, &schemas))
    }

    /// Returns whether the schema is new.
    pub async fn put_schema(&self, request: SchemaRequest, may_replace: bool) -> Result<bool> {
        let core = self.core.clone();
        let (name, file) = blocking(move || request.resolve(&core)).await?;
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let mut draft = controller.draft();
                let is_new = draft.schemas().get(&name).is_none();
                let on_conflict = if may_replace { OnConflict::Replace } else { OnConflict::Refuse };
                draft.put_schemas(&[(name, file)], on_conflict).map_err(|(_, error)| error)?;
                let changes = draft.finish();
                controller.commit(changes).await.map(|_| is_new)
            })
        })
        .await
    }

    pub async fn drop_schema(&self, name: String) -> Result<()> {
        self.in_transaction(move |controller| {
            Box::pin(async move {
                let mut draft = controller.draft();
                let schemas = draft.schemas();
                let old = schemas.get(&name).ok_or_else(|| not_found(&name, &schemas))?;
                admit(&name, old, None).map_err(EngineError::Invalid)?;
                draft.drop_schemas(|it, _| it == name);
                let changes = draft.finish();
                controller.commit(changes).await.map(drop)
            })
        })
        .await
    }
}

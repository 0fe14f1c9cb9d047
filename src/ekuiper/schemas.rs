//! Protobuf schemas, in the form of eKuiper's routes and export files.

use brooklet_codec::SchemaFile;
use brooklet_engine::{
    Engine, EngineError, OnConflict, PROTOBUF, Planner, Result, blocking, check_schema_name, unknown_schema,
};
use brooklet_plan::Catalog;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::documents::read_location;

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

pub fn check_schema_type(kind: &str) -> Result<()> {
    match kind {
        PROTOBUF => Ok(()),
        _ => {
            Err(EngineError::invalid(format!("the schema type {kind:?} is not supported; the only type is {PROTOBUF}")))
        }
    }
}

/// A stored schema, in the form in which it can be sent back.
#[derive(Serialize, JsonSchema)]
pub struct SchemaDescription {
    content: String,
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

pub fn shown(name: &str, file: &SchemaFile) -> SchemaDescription {
    SchemaDescription {
        content: file.content.to_string(),
        name: name.to_owned(),
        kind: PROTOBUF,
        version: (!file.version.is_empty()).then(|| file.version.to_string()),
    }
}

impl SchemaRequest {
    /// Its name and its text. Blocking, where the text is in a file.
    pub fn resolve(self, planner: &Planner) -> Result<(String, SchemaFile)> {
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
            (None, Some(location)) => read_location(planner, &location)?,
            (None, None) => {
                return invalid("a schema needs its .proto text as `content`, or a file:// address as `file`");
            }
        };
        Ok((name, SchemaFile { content, version: self.version.unwrap_or_default(), owner: None }))
    }
}

pub fn show_schema(engine: &Engine, name: &str) -> Result<SchemaDescription> {
    let schemas = engine.catalog().schemas();
    schemas.get(name).map(|file| shown(name, file)).ok_or_else(|| unknown_schema(name, &schemas))
}

/// Returns whether the schema is new.
pub async fn put_schema(engine: &Engine, request: SchemaRequest, on_conflict: OnConflict) -> Result<bool> {
    let planner = engine.planner().clone();
    let (name, file) = blocking(move || request.resolve(&planner)).await?;
    engine
        .in_transaction(move |controller| {
            Box::pin(async move {
                let mut draft = controller.draft();
                let is_new = draft.schemas().get(&name).is_none();
                draft.put_schemas(&[(name, file)], on_conflict).map_err(|(_, error)| error)?;
                let changes = draft.finish();
                controller.commit(changes).await.map(|_| is_new)
            })
        })
        .await
}

pub async fn drop_schema(engine: &Engine, name: String) -> Result<()> {
    engine
        .in_transaction(move |controller| {
            Box::pin(async move {
                let mut draft = controller.draft();
                draft.drop_schema(&name)?;
                let changes = draft.finish();
                controller.commit(changes).await.map(drop)
            })
        })
        .await
}

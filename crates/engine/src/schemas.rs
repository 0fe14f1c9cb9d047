//! The catalog's protobuf schemas. After a change through REST, a running rule keeps those that it
//! started with, as it does its streams.

use brooklet_codec::Schemas;
use brooklet_store::{Section, Store};

use super::error::{EngineError, Result};
use super::records::{self, Write};

/// The only type of schema.
pub const PROTOBUF: &str = "protobuf";

pub fn load(store: &Store) -> Result<Schemas> {
    let read = |(name, bytes): (String, Vec<u8>)| records::decode(&name, &bytes).map(|file| (name, Some(file)));
    Ok(Schemas::default().with(store.list(Section::Schemas)?.into_iter().map(read).collect::<Result<Vec<_>>>()?))
}

/// What turns the stored schemas into `new`.
pub fn writes(old: &Schemas, new: &Schemas) -> Vec<Write> {
    old.differences(new).map(|name| (Section::Schemas, name.to_owned(), new.get(name).map(records::encode))).collect()
}

pub fn unknown_schema(name: &str, schemas: &Schemas) -> EngineError {
    EngineError::not_found("schema", name, &Vec::from_iter(schemas.iter().map(|(name, _)| name.to_owned())))
}

pub fn check_schema_name(name: &str) -> Result<()> {
    match !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it)) {
        true => Ok(()),
        false => Err(EngineError::invalid("a schema needs a `name` of letters, digits, `_` and `-`")),
    }
}

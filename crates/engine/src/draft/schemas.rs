//! Drafts changes to the protobuf schemas.

use brooklet_codec::SchemaFile;
use brooklet_core::data::Text;
use brooklet_plan::Catalog;

use super::{Draft, OnConflict};
use crate::catalog::Origin;
use crate::error::{EngineError, Result};
use crate::refusal::ResourceRefusal;
use crate::schemas::unknown_schema;

impl Draft {
    /// Stores all or none, so that they may import each other. An error has the index of the one that failed.
    pub fn put_schemas(
        &mut self,
        files: &[(String, SchemaFile)],
        on_conflict: OnConflict,
    ) -> Result<(), (usize, EngineError)> {
        let old = self.schemas();
        let new = old.with(files.iter().map(|(name, file)| (name.clone(), Some(file.clone()))));
        for (index, (name, file)) in files.iter().enumerate() {
            let failed = |refusal| (index, EngineError::Resource(refusal));
            if files[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(failed(ResourceRefusal::SchemaTwice(name.into())));
            }
            old.get(name).map_or(Ok(()), |old| check_replacement(name, old, file, on_conflict)).map_err(failed)?;
        }
        for (index, (name, _)) in files.iter().enumerate() {
            new.check(name).map_err(|error| (index, EngineError::invalid(error)))?;
        }
        self.set_schemas(new);
        Ok(())
    }

    /// For a request through REST, which cannot drop the schema of a rule file.
    pub fn drop_schema(&mut self, name: &str) -> Result<()> {
        let schemas = self.schemas();
        let old = schemas.get(name).ok_or_else(|| unknown_schema(name, &schemas))?;
        admit(name, old, None)?;
        self.drop_schemas(|it, _| it == name);
        Ok(())
    }

    pub fn drop_schemas(&mut self, is_dropped: impl Fn(&str, &SchemaFile) -> bool) {
        let old = self.schemas();
        let dropped = old.iter().filter(|(name, file)| is_dropped(name, file));
        self.set_schemas(old.with(dropped.map(|(name, _)| (name.to_owned(), None))));
    }
}

/// Refuses a change by anyone but the rule file that the schema comes from.
fn admit(name: &str, old: &SchemaFile, changer: Option<&Text>) -> Result<(), ResourceRefusal> {
    let origin = |owner: Option<&Text>| owner.cloned().map_or(Origin::Api, Origin::File);
    origin(old.owner.as_ref()).admit(&origin(changer), name).map_err(ResourceRefusal::OwnedByFile)
}

fn check_replacement(
    name: &str,
    old: &SchemaFile,
    new: &SchemaFile,
    on_conflict: OnConflict,
) -> Result<(), ResourceRefusal> {
    admit(name, old, new.owner.as_ref())?;
    if on_conflict == OnConflict::Refuse {
        return Err(ResourceRefusal::SchemaExists(name.into()));
    }
    if new.owner.is_none() && old.version > new.version {
        return Err(ResourceRefusal::OlderSchema {
            name: name.into(),
            old: old.version.clone(),
            new: new.version.clone(),
        });
    }
    Ok(())
}

//! `brooklet init`: the example, written out for a new gateway.

use std::path::Path;

use super::Failure;
use crate::rule_schema;

const EXAMPLE: &[(&str, &str)] = &[
    ("rules/plant.sql", include_str!("../../rules/plant.sql")),
    ("rules/plant.json", include_str!("../../rules/plant.json")),
    ("rules/plant.test", include_str!("../../rules/plant.test")),
    ("etc/brooklet.toml", include_str!("../../etc/brooklet.toml")),
];

/// A file that is there already is never touched.
pub fn run(folder: &Path) -> Result<(), Failure> {
    let schema_name = format!("rules/{}", rule_schema::FILE_NAME);
    let schema = rule_schema::text();
    let mut files: Vec<(&str, &str)> = EXAMPLE.to_vec();
    files.push((&schema_name, &schema));
    for (name, text) in files {
        let path = folder.join(name);
        if path.exists() {
            println!("kept {}, which exists", path.display());
            continue;
        }
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, text));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        println!("wrote {}", path.display());
    }
    println!("In {}, run `brooklet test` to test the example and `brooklet serve` to start it.", folder.display());
    Ok(())
}

//! Lists the web console's files, so that each one in `console/` is compiled into the program.

use std::fmt::Write as _;
use std::path::Path;
use std::{env, fs};

const EXTENSIONS: [&str; 4] = [".html", ".css", ".js", ".svg"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=console");
    let mut names = Vec::new();
    for entry in fs::read_dir("console")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        let is_tooling = name.starts_with('.') || name.ends_with(".config.js");
        if !is_tooling && EXTENSIONS.iter().any(|extension| name.ends_with(extension)) {
            names.push(name);
        }
    }
    names.sort();

    let mut list = String::new();
    for name in names {
        writeln!(list, r#"({name:?}, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/console/", {name:?}))),"#)?;
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("console_files.rs"), format!("[{list}]"))?;
    Ok(())
}

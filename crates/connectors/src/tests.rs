//! What holds for every descriptor, and what the contracts of the folders share.

use std::fs;
use std::path::Path;

use brooklet_connector::contract::{Contract, End, Relay, SECRET};
use brooklet_connector::{Descriptor, Property, Registry, tls};
use brooklet_core::clock::Clock;
use brooklet_core::secrets::{HIDDEN, hide_value};
use brooklet_core::settings::{Limits, Props};
use brooklet_store::Store;

use crate::mqtt::DefaultBroker;
use crate::{Listening, Setup, descriptors};

/// What the manual's tables list, and the engine or a format takes, or an object holds.
const TAKEN_BY_OTHERS: [&str; 6] =
    ["indexFields", "DATASOURCE", "connectionSelector", "enableCache", "fields", "compression"];

pub fn registry(push: Option<Listening>) -> Registry {
    let default_broker = DefaultBroker::Absent;
    crate::registry(Setup {
        store: Store::in_memory(),
        clock: Clock::Wall,
        limits: Limits::default(),
        default_broker,
        push,
    })
    .unwrap()
}

/// Checks a contract that needs no files and no push listener.
pub async fn check(source: Option<End>, sink: Option<End>, relay: Option<Relay>) {
    let folder = tempfile::tempdir().unwrap();
    Contract { registry: registry(None), folder: folder.path(), source, sink, relay }.check().await;
}

fn properties(descriptor: &Descriptor) -> impl Iterator<Item = &'static Property> + use<> {
    descriptor.property_groups.iter().flat_map(|group| group.properties)
}

#[test]
fn the_registry_has_every_descriptor_once() {
    let registered: Vec<_> = registry(None).all().map(|connector| connector.descriptor().name).collect();
    assert_eq!(registered, descriptors().map(|descriptor| descriptor.name).collect::<Vec<_>>());
}

#[test]
fn no_type_is_also_listed_as_unsupported() {
    for descriptor in descriptors() {
        assert_eq!(brooklet_connector::unsupported::connector(descriptor.name), None);
    }
}

#[test]
fn each_default_has_its_type_and_each_secret_is_masked() {
    for property in descriptors().flat_map(properties) {
        let mut props = Props::default();
        props.set(property.name, property.default.into());
        assert!(property.check(&mut props).is_ok(), "{property:?}");
        assert!(!property.is_secret || hide_value(property.name, &SECRET.into()) == HIDDEN, "{property:?}");
    }
}

/// The manual's page on each type, by the table on its first page.
fn page_of(descriptor: &Descriptor) -> String {
    let manual = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/connectors");
    let index = fs::read_to_string(manual.join("README.md")).unwrap();
    let row = index.lines().find(|line| line.starts_with("| [") && line.contains(&format!("`{}`", descriptor.name)));
    let row = row.unwrap_or_else(|| panic!("the manual does not list {}", descriptor.name));
    fs::read_to_string(manual.join(row.split(['(', ')']).nth(1).unwrap())).unwrap()
}

/// The names and the default in each row of the tables that have a column of defaults.
fn documented(page: &str) -> Vec<(&str, &str)> {
    let mut rows = Vec::new();
    for table in page.split("\n\n") {
        let mut lines = table.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
        if lines.next().is_some_and(|header| header.get(2).is_some_and(|it| it.eq_ignore_ascii_case("default"))) {
            for cells in lines.skip(1) {
                // Of a path into an object, only the object is a property.
                let names = cells[1].split('`').skip(1).step_by(2).filter_map(|name| name.split('.').next());
                rows.extend(names.map(|name| (name, cells[2])));
            }
        }
    }
    rows
}

#[test]
fn the_manual_agrees_with_the_descriptors() {
    let mut differences = Vec::new();
    for descriptor in descriptors() {
        let page = page_of(descriptor);
        let rows = documented(&page);
        // The properties of TLS are described once, for all the pages that name it.
        let is_of_tls = |name| page.contains("TLS") && tls::PROPERTIES.iter().any(|it| it.name == name);
        for &Property { name, default, .. } in properties(descriptor) {
            if !is_of_tls(name) && !page.contains(&format!("`{name}`")) && !rows.iter().any(|row| row.0 == name) {
                differences.push(format!("the page of {} lacks `{name}`", descriptor.name));
            }
            let written: Vec<_> = rows.iter().filter(|row| row.0 == name && !row.1.is_empty()).collect();
            let says = |cell: &str, default| cell.split([',', ' ', '`']).any(|word| word == default);
            if default.is_some_and(|default| !written.is_empty() && !written.iter().any(|row| says(row.1, default))) {
                differences
                    .push(format!("`{name}` of {} has the default {default:?}, not {written:?}", descriptor.name));
            }
        }
        let on_page: Vec<_> = descriptors().filter(|other| page_of(other) == page).flat_map(properties).collect();
        for (name, _) in rows.iter().filter(|row| !TAKEN_BY_OTHERS.contains(&row.0)) {
            if !on_page.iter().any(|property| property.name == *name) {
                differences.push(format!("{} does not declare `{name}`", descriptor.name));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn the_function_reference_lists_every_metadata_key() {
    let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/functions.md")).unwrap();
    let entry = page.lines().find(|line| line.starts_with("| `meta(key)`")).unwrap();
    for descriptor in descriptors() {
        let keys = Vec::from_iter(descriptor.metadata_keys.iter().map(|key| format!("`{key}`"))).join(", ");
        assert!(entry.contains(&keys), "add {keys} to the declaration of `meta`");
    }
}

//! The rows of a simulator's `data`, as a lookup table.

use std::sync::Arc;

use brooklet_connector::lookup::Built;
use brooklet_core::data::Row;
use brooklet_core::settings::{Props, SettingError};
use brooklet_table::dictionary::{Reading, RemoteSource, TakeRow};
use serde_json::Value as Json;

/// Rows that were written in a setting.
struct ListedSource(Vec<Row>);

pub(super) fn listed(props: &mut Props) -> Built {
    let data: Json = props.require("data")?;
    let row = |item: &Json| item.as_object().map(Row::from_json);
    let rows = data.as_array().map_or_else(|| row(&data).map(|only| vec![only]), |all| all.iter().map(row).collect());
    for name in ["interval", "loop"] {
        props.disregard(name, "a lookup table holds all of `data` at once");
    }
    Ok(Arc::new(ListedSource(rows.ok_or_else(|| SettingError::about("data", "`data` must be a list of objects"))?)))
}

impl RemoteSource for ListedSource {
    fn load<'a>(&'a self, take: TakeRow<'a>) -> Reading<'a> {
        Box::pin(async move { self.0.iter().cloned().try_for_each(take) })
    }
}

//! What an sql stream reads: `internalSqlQueryCfg` or `templateSqlQueryCfg`, checked.

use brooklet_core::data::{Text, Value};
use brooklet_core::settings::{Props, SettingError};
use brooklet_expr::TimeReader;
use jiff::tz::{self, TimeZone};
use serde_json::{Map, Value as Json};

use crate::database::Database;
use crate::database::name::{TableName, unquoted};
use crate::database::template::Template;
use crate::database::time::local_text;
use brooklet_connector::lookup::without_semicolon;

pub struct Query {
    pub origin: Origin,
    pub indexes: Vec<Index>,
    /// Equal for two queries of which one can go on from the other's position.
    pub identity: String,
    /// Of a template's SQL, which is no part of the identity.
    pub text_checksum: u32,
}

pub enum Origin {
    Table { sql: String, limit: Option<usize> },
    Template(Template),
}

#[derive(Debug)]
pub struct Index {
    pub name: Text,
    /// Reading starts after this.
    pub start: Option<Value>,
    /// `start`, where it is declared to be a time: an instant, or the text of a local time.
    pub start_time: Option<Value>,
}

impl Query {
    pub fn take(datasource: &str, props: &mut Props, database: &Database) -> Result<Self, SettingError> {
        let internal = props.take::<Map<String, Json>>("internalSqlQueryCfg")?;
        let template = props.take::<Map<String, Json>>("templateSqlQueryCfg")?;
        let is_template = template.is_some();
        let mut own = Props::new(&template.or(internal).unwrap_or_default());
        let indexes = take_indexes(&mut own)?;
        let mut text_checksum = 0;
        let (origin, written) = if is_template {
            let sql: String = own.require("templateSql")?;
            text_checksum = crc32fast::hash(sql.as_bytes());
            let template = Template::parse(without_semicolon(&sql))?;
            let is_known = |key: &&Text| indexes.iter().any(|index| index.name == **key && index.start.is_some());
            if let Some(key) = template.keys().find(|key| !is_known(key)) {
                let remedy = "list it in `indexFields`, with an `indexValue` to start from";
                return Err(SettingError::about("templateSql", format!("`templateSql` names `{key}`; {remedy}")));
            }
            (Origin::Template(template), String::new())
        } else {
            let table = own.take_or("table", datasource.to_owned())?;
            if table.is_empty() {
                return Err(SettingError::new("name the table in `internalSqlQueryCfg`, or set `templateSqlQueryCfg`"));
            }
            if indexes.iter().skip_while(|index| index.start.is_some()).any(|index| index.start.is_some()) {
                return Err(SettingError::about(
                    "indexFields",
                    "an `indexValue` needs one for each of the `indexFields` before it",
                ));
            }
            let limit = own.take("limit")?.filter(|&limit| limit > 0);
            (Origin::Table { sql: TableName::parse(&table, database).sql, limit }, table)
        };
        props.absorb(if is_template { "templateSqlQueryCfg" } else { "internalSqlQueryCfg" }, own);
        let starts = indexes.iter().map(|it| (it.name.as_str(), it.start.as_ref().map(Value::to_json)));
        let identity = serde_json::json!([written, Vec::from_iter(starts)]).to_string();
        Ok(Self { origin, indexes, identity, text_checksum })
    }
}

/// The list, after the one index that older files write beside it.
fn take_indexes(props: &mut Props) -> Result<Vec<Index>, SettingError> {
    let mut indexes = Vec::from_iter(Index::take(props)?);
    let wrong = || {
        SettingError::about(
            "indexFields",
            r#"`indexFields` must be a list such as [{"indexField": "id", "indexValue": 0}]"#,
        )
    };
    for item in props.take_or("indexFields", Json::Array(Vec::new()))?.as_array().ok_or_else(wrong)? {
        let mut own = Props::new(item.as_object().ok_or_else(wrong)?);
        indexes.push(Index::take(&mut own)?.ok_or_else(wrong)?);
        props.absorb("indexFields", own);
    }
    Ok(indexes)
}

impl Index {
    fn take(props: &mut Props) -> Result<Option<Self>, SettingError> {
        let Some(name) = props.take::<String>("indexField")? else { return Ok(None) };
        let start = props.take::<Json>("indexValue")?.map(|start| Value::from_json(&start));
        let is_time = props.take::<String>("indexFieldType")?.is_some_and(|it| it.eq_ignore_ascii_case("DATETIME"));
        let pattern = props.take::<String>("dateTimeFormat")?;
        let start_time = start.as_ref().filter(|_| is_time).map(|it| read_time(it, pattern.as_deref())).transpose();
        let start_time = start_time
            .map_err(|reason| SettingError::about("indexFields", format!("the `indexValue` of `{name}`: {reason}")))?;
        Ok(Some(Self { name: unquoted(&name).into(), start, start_time }))
    }
}

fn read_time(written: &Value, pattern: Option<&str>) -> Result<Value, SettingError> {
    let read_in =
        |zone| TimeReader::new(pattern, &zone).map_err(SettingError::new)?.read(written).map_err(SettingError::new);
    let in_utc = read_in(TimeZone::UTC)?;
    // Only a time that has a zone of its own is the same instant wherever it is read.
    let is_instant = read_in(TimeZone::fixed(tz::offset(1)))?.instant() == in_utc.instant();
    Ok(if is_instant { in_utc.into() } else { local_text(TimeZone::UTC.to_datetime(in_utc.instant())).into() })
}

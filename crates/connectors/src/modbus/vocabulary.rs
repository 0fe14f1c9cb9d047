//! The words in which manuals and spreadsheets write a register map.
//!
//! Invariant: a word is taken only where makers agree on its meaning. A column that may change the values, and whose
//! meaning is in doubt, is refused.

use brooklet_core::data::{DataType, Field, Schema};
use brooklet_core::settings::{SettingError, choose, intended_name};

use super::point::{PointType, Table};

pub const FIELDS: [&str; 10] =
    ["name", "table", "address", "type", "order", "bit", "scale", "offset", "length", "access"];
/// Fields that only tell a reader about the point.
pub const NOTES: [&str; 6] = ["description", "comment", "note", "notes", "unit", "units"];

/// Each field, with the other headers under which a file may have it.
const SYNONYMS: [(&str, &[&str]); 8] = [
    ("name", &["tag", "tag name", "point name", "register name"]),
    ("table", &["register type"]),
    ("address", &["register address", "start address", "modbus address"]),
    ("type", &["data type"]),
    ("order", &["byte order", "word order"]),
    ("bit", &["bit number", "bit position"]),
    ("scale", &["scaling", "factor", "scale factor", "scaling factor", "multiplier"]),
    ("access", &["r/w", "read/write"]),
];

/// Parts of headers that may stand for a field, in a sense that differs between makers: a gain often divides.
const DOUBTFUL: [(&str, &[&str], &str); 4] = [
    ("scale", &["scal", "factor", "multipl", "gain", "divis", "divid", "resolution", "decimals"], "such as 0.1"),
    ("order", &["endian", "swap", "byteorder", "wordorder"], "such as CDAB"),
    ("table", &["function", "registertype"], "such as input"),
    ("bit", &["mask"], "from 0 to 15"),
];
/// Headers of a column that says which unit has the point.
const UNIT_COLUMNS: [&str; 5] = ["slave", "slaveid", "slaveaddress", "unitid", "deviceid"];

const TABLES: [(&str, Table); 4] =
    [("coil", Table::Coil), ("discrete", Table::Discrete), ("holding", Table::Holding), ("input", Table::Input)];
const TYPES: [(&str, PointType); 10] = [
    ("bool", PointType::Bool),
    ("i16", PointType::Signed { registers: 1 }),
    ("u16", PointType::Unsigned { registers: 1 }),
    ("i32", PointType::Signed { registers: 2 }),
    ("u32", PointType::Unsigned { registers: 2 }),
    ("i64", PointType::Signed { registers: 4 }),
    ("u64", PointType::Unsigned { registers: 4 }),
    ("f32", PointType::F32),
    ("f64", PointType::F64),
    ("string", PointType::String { registers: 0 }),
];

/// What the columns of a file stand for.
pub struct Header {
    /// For each column, its field. `None` for one that is passed over.
    pub fields: Vec<Option<&'static str>>,
    /// One for each column that has no effect, since it may be a field under another name.
    pub warnings: Vec<String>,
}

/// Why a file's header cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error("its header has no column `{0}`; a register map needs name, address and type")]
    Missing(&'static str),
    #[error("the column `{written}` is unknown; did you mean `{intended}`?")]
    Misspelt { written: String, intended: &'static str },
    #[error(
        "the column `{written}` would have no effect; if it is meant to, name it `{field}`, with values {example}, \
         and otherwise remove it"
    )]
    Doubtful { written: String, field: &'static str, example: &'static str },
    #[error(
        "the column `{0}` would have no effect, since all the points are read from the one `unit`; \
         give each unit a stream or action of its own, and remove the column"
    )]
    OfUnits(String),
}

impl Header {
    /// The types of the columns that a file may have. An address stays text, since it may be in hexadecimal.
    pub fn schema() -> Schema {
        let columns_of = |field: &'static str| {
            let is_number = ["scale", "offset", "bit", "length"].contains(&field);
            let data_type = if is_number { DataType::Float } else { DataType::String };
            let names = [field].into_iter().chain(synonyms_of(field).iter().copied());
            names.map(move |name| Field { name: name.into(), data_type: data_type.clone(), default: None })
        };
        Schema { fields: Vec::from_iter(FIELDS.into_iter().flat_map(columns_of)) }
    }

    /// `names` are as a reader with [`Header::schema`] gives them, and so are spelt as that has them.
    pub fn of(names: &[&str]) -> Result<Self, HeaderError> {
        let mut fields = vec![None; names.len()];
        let mut absent = Vec::new();
        for field in FIELDS {
            let mut candidates = [field].into_iter().chain(synonyms_of(field).iter().copied());
            match candidates.find_map(|candidate| names.iter().position(|name| name.eq_ignore_ascii_case(candidate))) {
                Some(position) => fields[position] = Some(field),
                None => absent.push(field),
            }
        }
        let mut warnings = Vec::new();
        for (&name, field) in names.iter().zip(&fields) {
            if field.is_none() && !is_among(name, &NOTES) {
                check_unknown(name, &absent)?;
                warnings.push(format!("the column `{name}` has no effect; a point has {}", FIELDS.join(", ")));
            }
        }
        match ["name", "address", "type"].into_iter().find(|required| absent.contains(required)) {
            Some(missing) => Err(HeaderError::Missing(missing)),
            None => Ok(Self { fields, warnings }),
        }
    }
}

fn synonyms_of(field: &str) -> &'static [&'static str] {
    SYNONYMS.into_iter().find(|(known, _)| *known == field).map(|(_, synonyms)| synonyms).unwrap_or_default()
}

/// Refuses an unknown column that may be meant as one of the `absent` fields.
fn check_unknown(name: &str, absent: &[&'static str]) -> Result<(), HeaderError> {
    let written = name.to_owned();
    if let Some(intended) = intended_name(name, absent) {
        return Err(HeaderError::Misspelt { written, intended });
    }
    let letters = letters_of(name);
    if UNIT_COLUMNS.contains(&letters.as_str()) {
        return Err(HeaderError::OfUnits(written));
    }
    for (field, parts, example) in DOUBTFUL {
        if absent.contains(&field) && parts.iter().any(|part| letters.contains(*part)) {
            return Err(HeaderError::Doubtful { written, field, example });
        }
    }
    Ok(())
}

pub fn is_among(name: &str, names: &[&str]) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Its letters and digits, in lower case.
fn letters_of(text: &str) -> String {
    text.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
}

pub fn table(written: &str) -> Result<Table, SettingError> {
    match letters_of(written).as_str() {
        "coils" | "0x" => Ok(Table::Coil),
        "discreteinput" | "discreteinputs" | "1x" => Ok(Table::Discrete),
        "inputregister" | "inputregisters" | "3x" => Ok(Table::Input),
        "holdingregister" | "holdingregisters" | "4x" => Ok(Table::Holding),
        _ => choose("table", written, &TABLES),
    }
}

/// A bare `int` or `long` is refused, since makers give those different widths.
pub fn point_type(written: &str) -> Result<PointType, SettingError> {
    let letters = letters_of(written);
    let shortened = letters.replace("uint", "u").replace("sint", "i").replace("int", "i").replace("float", "f");
    let name = match letters.as_str() {
        "boolean" | "bit" => "bool",
        "short" | "s16" => "i16",
        "ushort" | "word" => "u16",
        "dint" | "s32" => "i32",
        "udint" | "dword" => "u32",
        "lint" | "s64" => "i64",
        "ulint" | "lword" => "u64",
        "float" | "real" => "f32",
        "double" | "lreal" => "f64",
        "ascii" => "string",
        _ => shortened.as_str(),
    };
    choose("type", name, &TYPES).or_else(|_| choose("type", written, &TYPES))
}

/// Whether an `access` forbids writing.
pub fn is_read_only(access: &str) -> bool {
    matches!(letters_of(access).as_str(), "r" | "ro" | "read" | "readonly")
}

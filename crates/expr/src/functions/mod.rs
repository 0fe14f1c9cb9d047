//! The built-in functions, a file for each family.
//!
//! Invariant: a function is declared once. Lookup, argument checks, error messages, the reference
//! in `docs/functions.md` and its tests all come from that declaration.

mod analytic;
mod array;
mod call;
mod catalog;
mod choice;
mod datetime;
mod declare;
mod hash;
mod hint;
mod json;
mod json_path;
mod locale;
mod math;
mod object;
mod other;
mod packed;
#[cfg(test)]
mod reference;
mod regexp;
mod set_returning;
mod string;
mod transform;

pub(super) use call::{Args, CallSite, evaluate};
pub use catalog::{CatalogFunction, SharedFunction};
pub(super) use declare::{Depends, Step};
pub use declare::{Function, Param, Role};
pub use set_returning::{ChangedColumns, extract_members, unnest_items};

use super::{ExprError, aggregates};

const FAMILIES: &[(&str, &[Function])] = &[
    ("Aggregate", aggregates::FUNCTIONS),
    ("Aggregates that pick a row", aggregates::picking::FUNCTIONS),
    ("Time series", aggregates::spanning::FUNCTIONS),
    ("Analytic", analytic::FUNCTIONS),
    ("Rows and columns", set_returning::FUNCTIONS),
    ("Choosing a value", choice::FUNCTIONS),
    ("Math", math::FUNCTIONS),
    ("Text", string::FUNCTIONS),
    ("Regular expressions", regexp::FUNCTIONS),
    ("Arrays", array::FUNCTIONS),
    ("Objects", object::FUNCTIONS),
    ("JSON", json::FUNCTIONS),
    ("Dates and times", datetime::FUNCTIONS),
    ("Conversion", transform::FUNCTIONS),
    ("Packed bytes", packed::FUNCTIONS),
    ("Hashes", hash::FUNCTIONS),
    ("Context and other", other::FUNCTIONS),
];

impl Function {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        FAMILIES.iter().flat_map(|(_, functions)| *functions)
    }

    /// By its name or an alias, in any case.
    pub fn find(name: &str) -> Result<&'static Self, ExprError> {
        #[cfg(any(test, feature = "testing"))]
        if name == "panic_if" {
            return Ok(&other::PANIC_IF);
        }
        Self::all()
            .find(|function| function.names().any(|known| known.eq_ignore_ascii_case(name)))
            .ok_or_else(|| ExprError(format!("there is no function `{name}`{}", hint::for_unknown(name))))
    }
}

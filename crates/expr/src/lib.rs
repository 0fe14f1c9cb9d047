//! Compiled expressions, and the functions that they call.
//!
//! Invariant: an [`Expr`] holds caches but no state, and reads no clock: its value depends on the
//! event and the [`Context`] alone (`rand` and its like aside). It never yields a float that is
//! not finite, and a null operand never makes it fail.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod access;
#[allow(clippy::disallowed_methods, reason = "they run for every row")]
pub mod aggregates;
mod analytic;
mod arithmetic;
mod build;
mod compare;
mod context;
mod convert;
mod eval;
mod functions;
mod inspect;
mod like;
mod node;
mod read_time;
mod recent;
mod scripts;
#[cfg(test)]
mod tests;

pub use analytic::{Analytic, Over};
pub use build::BinaryOp;
pub use context::{Context, Environment, Hits};
pub use convert::cast_to_text;
pub use convert::{Converter, Strictness, TimeReader};
pub use eval::eval_key;
pub use functions::{
    CatalogFunction, ChangedColumns, Function, Param, Role, SharedFunction, extract_members, unnest_items,
};
pub use node::Expr;
pub use scripts::{EntryPoint, Interpreter, Script, ScriptError, Scripts};

/// Why an expression, or a pattern in it, is refused. The planner adds the span.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ExprError(pub String);

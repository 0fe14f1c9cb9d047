//! SQL text to statements with spans.
//!
//! Invariant: no expression or type that leaves here nests deeper than `limits.sql_depth`, so
//! whatever walks one may recurse. The dialect is a superset of eKuiper's, and gives every rule
//! that eKuiper accepts the same meaning.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod alter;
mod ast;
mod compose;
mod display;
mod error;
mod expr;
mod lexer;
mod parser;
mod secrets;
#[cfg(test)]
mod tests;
mod time_series;

pub use alter::{Alter, ColumnChange, with_column, without_column};
pub use ast::*;
pub use compose::{NamedQuery, OutsideSource, ViewBody, results_name, results_rule};
pub use error::SqlError;
pub use expr::{BinaryOp, Call, Case, Expr, ExprKind, Logic, Wildcard};
pub use lexer::{Token, TokenKind, tokens, unquote};
pub use parser::{Parsed, parse};
pub use secrets::{hide_in_definition, learn_secrets, reads_environment, restore_definition, written_option};
pub use time_series::{Calendar, Emit, Watched};

//! A parsed template. Pipelines have become nested calls, and variables and the dot have become slots.

use brooklet_core::data::{Text, Value};

use crate::search_cost::Pattern;

use super::functions::Function;

/// Where a run keeps a variable, or the dot of a block.
pub type Slot = usize;

/// Holds the input: `$`, and the dot outside any block.
pub const ROOT: Slot = 0;

#[derive(Debug)]
pub enum Node {
    Text(Text),
    Print(Expr),
    /// Prints between the quotes of a JSON string.
    PrintInString(Expr, Quoting),
    Assign(Slot, Expr),
    /// `if` or `with`, and each `else if` or `else with` after it.
    Choice(Vec<Branch>, Vec<Node>),
    Range(Box<Range>),
    Break,
    Continue,
}

/// Whether a template escapes a value for JSON by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    None,
    /// The value is escaped again only if it would still break its string.
    ByHand,
}

#[derive(Debug)]
pub struct Branch {
    pub test: Expr,
    /// These take the value of the test: a declared variable, and the dot of a `with`.
    pub slots: Vec<Slot>,
    pub body: Vec<Node>,
}

#[derive(Debug)]
pub struct Range {
    pub over: Expr,
    pub key: Option<Slot>,
    /// These take each element: a declared variable, and the dot.
    pub slots: Vec<Slot>,
    pub body: Vec<Node>,
    pub otherwise: Vec<Node>,
}

#[derive(Debug)]
pub struct Expr {
    /// The byte of the template at which it starts.
    pub at: usize,
    /// The longest chain of expressions within it, counting itself.
    pub height: usize,
    pub form: Form,
}

#[derive(Debug)]
pub enum Form {
    Constant(Value),
    Slot(Slot),
    Field(Box<Expr>, Text),
    Call { function: &'static Function, args: Vec<Expr>, pattern: Option<Box<Pattern>> },
}

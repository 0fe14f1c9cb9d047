//! Operators, by precedence climbing.
//!
//! This file and `operand` recurse, so they call each other directly: a tower of combinators at
//! each level would take more stack than `limits.sql_depth` levels can spare.

use brooklet_core::data::Value;
use nom::Parser;

use super::operand::operand;
use super::tokens::{Expected, Step, Tokens, committed, list, require};
use crate::lexer::TokenKind;
use crate::{BinaryOp, Expr, ExprKind, Logic};

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Or,
    And,
    Comparison,
    Concat,
    Sum,
    Product,
    Operand,
}

#[derive(Clone, Copy)]
enum Infix {
    Logic(Logic),
    /// With the level of its right side.
    Binary(BinaryOp, Level),
    /// `IS`, `IN`, `BETWEEN` or `LIKE`.
    Test,
}

pub fn expr(input: Tokens<'_>) -> Step<'_, Expr> {
    climb(input, Level::Or)
}

/// Makes a node that starts at `start` and ends where `rest` begins.
pub fn node(start: usize, rest: Tokens<'_>, kind: ExprKind) -> Step<'_, Expr> {
    let expr = Expr::new(kind, start..rest.read_to());
    rest.check_depth(expr.height())?;
    Ok((rest, expr))
}

/// An expression whose operators are all at `floor` or tighter.
fn climb(input: Tokens<'_>, floor: Level) -> Step<'_, Expr> {
    input.nested(|input| {
        let mut step = if input.at("NOT") || input.at("-") { prefixed(input, floor) } else { operand(input) };
        loop {
            let (rest, left) = step?;
            step = match infix(rest).filter(|(level, _)| *level >= floor) {
                None => return Ok((rest, left)),
                Some((_, Infix::Logic(op))) => logic(rest, left, op),
                Some((_, Infix::Binary(op, level))) => binary(rest, left, op, level),
                Some((_, Infix::Test)) => test(rest, left),
            };
        }
    })
}

fn tighter(input: Tokens<'_>, floor: Level) -> Step<'_, Box<Expr>> {
    committed(climb(input, floor)).map(|(rest, expr)| (rest, Box::new(expr)))
}

fn infix(input: Tokens<'_>) -> Option<(Level, Infix)> {
    use BinaryOp as B;
    let token = input.peek();
    if token.kind != TokenKind::Symbol {
        let tests = ["IS", "NOT", "IN", "BETWEEN", "LIKE"];
        return match () {
            () if input.at("OR") => Some((Level::Or, Infix::Logic(Logic::Or))),
            () if input.at("AND") => Some((Level::And, Infix::Logic(Logic::And))),
            () => tests.iter().any(|word| input.at(word)).then_some((Level::Comparison, Infix::Test)),
        };
    }
    let symbol = match token.text {
        "<>" => "!=",
        "==" => "=",
        other => other,
    };
    let comparisons = [B::Equal, B::NotEqual, B::Less, B::LessOrEqual, B::Greater, B::GreaterOrEqual];
    let levels: [(Level, &[BinaryOp], Level); 4] = [
        (Level::Comparison, &comparisons, Level::Concat),
        (Level::Concat, &[B::Concat], Level::Sum),
        (Level::Sum, &[B::Add, B::Subtract, B::BitOr, B::BitXor], Level::Product),
        (
            Level::Product,
            &[B::Multiply, B::Divide, B::Remainder, B::BitAnd, B::ShiftLeft, B::ShiftRight],
            Level::Operand,
        ),
    ];
    levels.into_iter().find_map(|(level, ops, right)| {
        ops.iter().find(|op| op.symbol() == symbol).map(|&op| (level, Infix::Binary(op, right)))
    })
}

fn prefixed(input: Tokens<'_>, floor: Level) -> Step<'_, Expr> {
    let start = input.peek().span.start;
    if input.at("NOT") {
        let (rest, operand) = tighter(input.advance(), floor.max(Level::Comparison))?;
        return node(start, rest, ExprKind::Not(operand));
    }
    let (rest, operand) = tighter(input.advance(), Level::Operand)?;
    let kind = match operand.kind {
        ExprKind::Literal(Value::Int(integer @ 0..)) => ExprKind::Literal(Value::Int(-integer)),
        ExprKind::Literal(Value::Big(big)) if big == i64::MIN.unsigned_abs() => ExprKind::Literal(Value::Int(i64::MIN)),
        ExprKind::Literal(Value::Float(float)) => ExprKind::Literal(Value::Float(-float)),
        _ => ExprKind::Negate(operand),
    };
    node(start, rest, kind)
}

fn logic(mut input: Tokens<'_>, first: Expr, op: Logic) -> Step<'_, Expr> {
    let (keyword, floor) = if op == Logic::Or { ("OR", Level::And) } else { ("AND", Level::Comparison) };
    let start = first.span.start;
    let mut terms = vec![first];
    while input.at(keyword) {
        let (rest, term) = committed(climb(input.advance(), floor))?;
        terms.push(term);
        input = rest;
    }
    node(start, input, ExprKind::Logic { op, terms })
}

fn binary(input: Tokens<'_>, left: Expr, op: BinaryOp, floor: Level) -> Step<'_, Expr> {
    let (rest, right) = tighter(input.advance(), floor)?;
    node(left.span.start, rest, ExprKind::Binary { op, left: Box::new(left), right })
}

fn test(input: Tokens<'_>, left: Expr) -> Step<'_, Expr> {
    let start = left.span.start;
    let operand = Box::new(left);
    let is_null_test = input.at("IS");
    let input = if is_null_test { input.advance() } else { input };
    let negated = input.at("NOT");
    let input = if negated { input.advance() } else { input };
    let (rest, kind) = if is_null_test {
        (require(input, "NULL")?, ExprKind::IsNull { operand, negated })
    } else {
        comparison_with(input, operand, negated)?
    };
    node(start, rest, kind)
}

fn comparison_with(input: Tokens<'_>, operand: Box<Expr>, negated: bool) -> Step<'_, ExprKind> {
    if input.at("IN") && input.advance().at("(") {
        let (rest, list) = list(expr).parse(input.advance().advance())?;
        return Ok((require(rest, ")")?, ExprKind::InList { operand, list, negated }));
    }
    if !["IN", "BETWEEN", "LIKE"].iter().any(|word| input.at(word)) {
        return committed(Err(input.expected(Expected::Thing("`IN`, `BETWEEN` or `LIKE`"))));
    }
    let (rest, right) = tighter(input.advance(), Level::Concat)?;
    if input.at("BETWEEN") {
        let (rest, high) = tighter(require(rest, "AND")?, Level::Concat)?;
        return Ok((rest, ExprKind::Between { operand, low: right, high, negated }));
    }
    match input.at("IN") {
        true => Ok((rest, ExprKind::InArray { operand, array: right, negated })),
        false => Ok((rest, ExprKind::Like { operand, pattern: right, negated })),
    }
}

//! Conditions with three outcomes: a row may say that one holds, that it fails, or nothing.
//!
//! In this dialect a comparison with null is false. By that, a message that lacks the temperature would clear
//! its alert, end its `duration` and count as a change.

use brooklet_core::data::Value;
use brooklet_expr::{BinaryOp, Expr};
use brooklet_sql::{self as sql, Logic};

use super::PlanError;
use super::logical::{self, Alias, Node, Operator};
use super::lower::{Lowering, all_of};

impl logical::Expr<'_> {
    /// Whether it is a comparison, or a combination of conditions.
    pub fn is_condition(&self) -> bool {
        use sql::BinaryOp::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
        matches!(
            self.node,
            Node::Operator(
                Operator::Binary(Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
                    | Operator::Logic(_)
                    | Operator::Not
                    | Operator::Between { .. }
                    | Operator::InList { .. }
                    | Operator::InArray { .. }
                    | Operator::Like { .. }
            )
        )
    }
}

impl Lowering<'_> {
    /// The condition as true or false, or as null where the row cannot tell.
    pub fn truth_or_null(&mut self, condition: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let comparison = defined(condition, self.aliases);
        let may_be_null = comparison.compared().iter().filter(|it| it.as_literal().is_none_or(Value::is_null));
        // The usual case is one comparison, which need be made only once.
        if comparison.is_condition()
            && let Some(is_known) = all_of(self.lower_all(may_be_null)?.into_iter().map(|it| it.null_test(true)))
        {
            return Ok(Expr::case(None, vec![(is_known, self.lower(comparison)?)], None));
        }
        let holds = (self.affirmed(condition)?, Expr::literal(true.into()));
        let fails = (self.refuted(condition)?, Expr::literal(false.into()));
        Ok(Expr::case(None, vec![holds, fails], None))
    }

    /// True where standard SQL has the condition true. `NOT (missing > 1)` is not.
    fn affirmed(&mut self, condition: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let condition = defined(condition, self.aliases);
        match condition.node {
            Node::Operator(Operator::Logic(logic)) => {
                let operator = if logic == Logic::And { BinaryOp::And } else { BinaryOp::Or };
                self.combined(operator, &condition.operands, Self::affirmed)
            }
            Node::Operator(Operator::Not) => self.term(&condition.operands[0], Self::refuted),
            _ => self.lower(condition),
        }
    }

    /// True where standard SQL has the condition false, and not unknown.
    pub fn refuted(&mut self, condition: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let condition = defined(condition, self.aliases);
        match condition.node {
            Node::Operator(Operator::Logic(logic)) => {
                let operator = if logic == Logic::And { BinaryOp::Or } else { BinaryOp::And };
                self.combined(operator, &condition.operands, Self::refuted)
            }
            Node::Operator(Operator::Not) => self.lower(&condition.operands[0]),
            _ => self.refuted_comparison(condition),
        }
    }

    fn combined(
        &mut self,
        operator: BinaryOp,
        terms: &[logical::Expr<'_>],
        judge: Judge<Self>,
    ) -> Result<Expr, PlanError> {
        let terms = terms.iter().map(|term| self.term(term, judge)).collect::<Result<Vec<_>, _>>()?;
        let whole = terms.into_iter().reduce(|left, right| Expr::binary(operator, left, right));
        Ok(whole.unwrap_or_else(|| Expr::literal(Value::Null)))
    }

    fn term(&mut self, term: &logical::Expr<'_>, judge: Judge<Self>) -> Result<Expr, PlanError> {
        match term.node {
            Node::Alias(id) => self.written_out(id, term, |this| judge(this, term)),
            _ => judge(self, term),
        }
    }

    fn refuted_comparison(&mut self, condition: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let opposite = self.lower(condition)?.inverted();
        let known = self.lower_all(condition.compared())?.into_iter().map(|operand| operand.null_test(true));
        Ok(all_of(known.chain([opposite.clone()])).unwrap_or(opposite))
    }
}

/// `affirmed` or `refuted`.
type Judge<L> = fn(&mut L, &logical::Expr<'_>) -> Result<Expr, PlanError>;

/// The definition of an alias, unless computing that again would give another value.
fn defined<'a, 'q>(condition: &'a logical::Expr<'q>, aliases: &'a [Alias<'q>]) -> &'a logical::Expr<'q> {
    match condition.node {
        Node::Alias(id) if !aliases[id].expr.facts.calls.are_volatile => condition.behind_aliases(aliases),
        _ => condition,
    }
}

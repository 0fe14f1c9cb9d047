//! Lowers calls. One that needs more than its own row becomes a hidden column, which an earlier
//! step of the rule fills.

use super::PlanError;
use super::grouped::{AggregateCall, WindowValue};
use super::hidden::{Pending, Phase, RowNumber, Work, hidden_reads};
use super::lower::{Facts, Lowering, Place};
use super::waits::{DEDUP_TRIGGER, DELAY};
use crate::data::{Column, Part, Text, Value};
use crate::expr::{Analytic, Expr, Function, Over, Role};
use crate::operator::compute::Computation;
use crate::operator::order::SortKey;
use crate::sql::{self, Call, ExprKind as K, Span, Wildcard};

/// Each is a step that sorts and copies every row.
const MOST_ROW_NUMBERS: usize = 64;

/// The hidden column that `window_end()` reads.
pub const WINDOW_END: &str = "window_end";

const AGGREGATE_ARGUMENT: Place = Place { name: "the argument of an aggregate", latest: Phase::Grouped };

impl Place {
    /// Whether an aggregate may stand here. The bounds of a window may stand in more places.
    pub fn takes_aggregates(self) -> bool {
        self.latest >= Phase::Grouped && self != AGGREGATE_ARGUMENT
    }
}

/// Finds the function, and checks that `OVER` suits it.
pub fn function_of(call: &Call, span: &Span) -> Result<&'static Function, PlanError> {
    let function = Function::find(&call.function).map_err(|error| PlanError::at(span, error))?;
    let problem = match (&call.over, function.role()) {
        (None, _) => return Ok(function),
        (Some(over), Role::Analytic) if over.order_by.is_empty() => return Ok(function),
        (Some(over), Role::RowNumber) if over.when.is_none() => return Ok(function),
        (Some(_), Role::Analytic) => "takes rows as they arrive, so its OVER cannot have ORDER BY",
        (Some(_), Role::RowNumber) => "numbers every row, so its OVER cannot have WHEN",
        (Some(_), _) => "cannot have OVER, which is for analytic functions such as lag and acc_sum",
    };
    Err(PlanError::at(span, format!("{}() {problem}", call.function)))
}

impl Lowering {
    pub fn call(&mut self, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        if let Some(form) = super::dict_get::Form::of(call) {
            return self.lookup_call(form, call, span);
        }
        let function = function_of(call, span)?;
        if function.name == super::KeyedState::FUNCTION
            && let Some(stored) = self.keyed_state_call(call, span)?
        {
            return Ok(stored);
        }
        let lower = match function.role() {
            Role::Scalar => Self::scalar,
            Role::Analytic => Self::analytic,
            Role::Aggregate => Self::aggregate,
            Role::RowNumber => Self::row_number,
            Role::Meta => Self::meta,
            Role::WindowStart | Role::WindowEnd | Role::WindowTrigger => Self::window_value,
            Role::AlertValue => Self::alert_value,
            Role::ChangedColumns | Role::Unnest | Role::Extract => {
                return Err(PlanError::at(span, format!("{}() can only be a whole item of SELECT", call.function)));
            }
        };
        lower(self, function, call, span)
    }

    pub fn misplaced(&self, call: &Call, span: &Span) -> PlanError {
        PlanError::at(span, format!("{}() cannot stand in {}", call.function, self.place.name))
    }

    fn scalar(&mut self, function: &'static Function, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        let arguments = self.lower_all(&call.arguments)?;
        self.facts.calls_function = true;
        if function.name == DELAY && self.place != Place::SELECT {
            self.warnings
                .insert(format!("delay() holds no row back in {}; move it to the SELECT list", self.place.name));
        }
        // They count windows, so they make the query one of aggregates.
        self.facts.aggregates |= call.function.starts_with("last_agg_hit_") && self.has_window;
        let call = Expr::call(function, arguments, &self.environment).map_err(|error| PlanError::at(span, error))?;
        // HAVING judges a window, and so goes by its end even where the rows keep their own times.
        if self.has_window && self.place == Place::HAVING && function.name == "event_time" {
            return Ok(self.window_column(WindowValue::End, WINDOW_END));
        }
        if self.has_window && function.name.starts_with("last_agg_hit_") {
            self.keep_window_value(WindowValue::End, WINDOW_END);
        }
        Ok(call)
    }

    fn analytic(&mut self, function: &'static Function, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        let ((arguments, over), facts) = self.within(Place::per_row("an analytic function"), |this| {
            let (arguments, mut over) = (this.lower_all(&call.arguments)?, Over::default());
            if let Some(written) = &call.over {
                over.partition_by = this.lower_all(&written.partition_by)?;
                over.when = this.lower_all(&written.when)?.pop();
            }
            Ok((arguments, over))
        })?;
        if self.place == Place::ON && facts.phase == Phase::Joined {
            return Err(PlanError::at(span, "an analytic function in ON cannot read a table; move the term to WHERE"));
        }
        // It sees a row once that has passed every condition and has been held.
        let phase = if function.name == DEDUP_TRIGGER { Phase::Numbered } else { facts.phase };
        if phase > self.place.latest {
            return Err(self.misplaced(call, span));
        }
        let reads = hidden_reads(arguments.iter().chain(&over.partition_by).chain(&over.when));
        let analytic = Analytic::new(function, arguments, over, &self.environment);
        let computation = Computation::Analytic(Box::new(analytic.map_err(|error| PlanError::at(span, error))?));
        let name = self.hidden.new_name(function.name);
        let read = Expr::hidden(name.clone());
        self.hidden.pending.push(Pending {
            name,
            work: Work::Compute(computation),
            phase,
            reads,
            written: call.to_string(),
        });
        self.facts.add(Facts::of_row(phase));
        Ok(read)
    }

    fn aggregate(&mut self, function: &'static Function, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        if !self.place.takes_aggregates() {
            return Err(self.misplaced(call, span));
        }
        self.facts.add(Facts { phase: Phase::Grouped, aggregates: true, ..Facts::default() });
        // In WHERE it covers the rows before that filter, and elsewhere those after.
        let identity = (call.to_string(), self.place == Place::WHERE);
        if let Some(name) = self.known_aggregates.get(&identity) {
            return Ok(Expr::hidden(name.clone()));
        }

        let star =
            matches!(call.arguments.first().map(|it| &it.kind), Some(K::Wildcard(it)) if **it == Wildcard::default());
        let arguments = match call.arguments[..] {
            // It reads no column, so it must not make the rule check or keep any.
            [_] if star && function.name == "count" => vec![Expr::row(None)],
            _ => self.within(AGGREGATE_ARGUMENT, |this| this.lower_all(&call.arguments))?.0,
        };
        if function.name == "deduplicate" {
            self.scope.sources.iter_mut().for_each(|source| source.use_all(&[]));
        }
        let name = self.hidden.new_name(function.name);
        let column = Column { name: name.clone(), part: Part::HIDDEN };
        let (span, written) = (span.clone(), identity.0.clone());
        self.hidden.aggregates.push(AggregateCall {
            function,
            arguments,
            star,
            column,
            in_where: false,
            written,
            span,
        });
        self.known_aggregates.insert(identity, name.clone());
        Ok(Expr::hidden(name))
    }

    pub fn check_count(&mut self, function: &Function, call: &Call, span: &Span) -> Result<(), PlanError> {
        let placeholders = vec![Expr::column(""); call.arguments.len()];
        function.check(&placeholders).map_err(|error| PlanError::at(span, error))
    }

    fn window_value(&mut self, function: &'static Function, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        self.check_count(function, call, span)?;
        if !self.has_window {
            self.warnings.insert(format!("`{call}` is always null, because the rule has no window"));
            return Ok(Expr::literal(Value::Null));
        }
        if self.place.latest < Phase::Grouped {
            return Err(self.misplaced(call, span));
        }
        let value = match function.role() {
            Role::WindowStart => WindowValue::Start,
            Role::WindowEnd => WindowValue::End,
            _ => WindowValue::Trigger,
        };
        Ok(self.window_column(value, function.name))
    }

    fn keep_window_value(&mut self, value: WindowValue, name: &str) {
        if !self.hidden.window_values.iter().any(|(known, _)| *known == value) {
            self.hidden.window_values.push((value, Column { name: name.into(), part: Part::HIDDEN }));
        }
    }

    fn window_column(&mut self, value: WindowValue, name: &str) -> Expr {
        self.keep_window_value(value, name);
        self.facts.add(Facts { phase: Phase::Grouped, ..Facts::default() });
        Expr::hidden(name)
    }

    fn row_number(&mut self, function: &'static Function, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        self.check_count(function, call, span)?;
        if self.place.latest < Phase::Numbered {
            return Err(self.misplaced(call, span));
        }
        if self.hidden.row_numbers.len() == MOST_ROW_NUMBERS {
            let message =
                format!("a query can call row_number() {MOST_ROW_NUMBERS} times at most; reuse it by an alias");
            return Err(PlanError::at(span, message));
        }
        let over = call.over.clone().unwrap_or_default();
        let place = Place { name: "the OVER of row_number()", latest: Phase::Grouped };
        let ((partition_by, order_by), facts) =
            self.within(place, |this| Ok((this.lower_all(&over.partition_by)?, this.sort_keys(&over.order_by)?)))?;
        self.facts.add(Facts { phase: Phase::Numbered, size: 0, calls_function: false, ..facts });
        let column = self.hidden.new_name(function.name);
        let read = Expr::hidden(column.clone());
        self.hidden.row_numbers.push(RowNumber { column, partition_by, order_by, written: call.to_string() });
        Ok(read)
    }

    pub fn sort_keys(&mut self, keys: &[sql::OrderKey]) -> Result<Vec<SortKey>, PlanError> {
        let sort_key = |key: &sql::OrderKey| match key.expr.as_literal() {
            Some(_) => {
                Err(PlanError::at(&key.expr.span, "ORDER BY takes a column or alias, not a position or a string"))
            }
            None => Ok(SortKey { expr: self.lower(&key.expr)?, descending: key.descending }),
        };
        keys.iter().map(sort_key).collect()
    }

    /// Its argument is a key of the metadata, and not a column.
    fn meta(&mut self, _: &'static Function, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        let usage = || PlanError::at(span, format!("{0}() takes one key, as in {0}(topic), or `*`", call.function));
        let [argument] = &call.arguments[..] else { return Err(usage()) };
        let (root, members) = self.split_path(argument);
        let (source, key) = match (&root.kind, self.qualified(root)) {
            (_, Some((source, key))) => (Some(source), Some(key)),
            (K::Name(key) | K::Literal(Value::Str(key)), _) => (None, Some(key)),
            (K::Wildcard(it), _) if it.except.is_empty() && it.replace.is_empty() => {
                (it.source.as_ref().map(|name| self.scope.require(name)).transpose()?, None)
            }
            _ => return Err(usage()),
        };
        self.facts.add(Facts::of_row(source.map(|source| self.scope.phase(source)).unwrap_or_default()));
        let base = match source.filter(|_| self.scope.sources.len() > 1) {
            None => {
                self.scope.reads_meta = true;
                Expr::meta(key.map(Text::as_str))
            }
            Some(source) => {
                self.scope.sources[source].uses_meta = true;
                key.cloned().into_iter().fold(Expr::hidden(self.scope.sources[source].meta_column()), Expr::member)
            }
        };
        Ok(members.into_iter().fold(base, Expr::member))
    }

    /// Marks what a wildcard covers as used, and gives its part and the names that it leaves out.
    pub fn wildcard(&mut self, wildcard: &Wildcard) -> Result<(Option<Part>, Vec<Text>), PlanError> {
        let source = wildcard.source.as_ref().map(|name| self.scope.require(name)).transpose()?;
        for name in &wildcard.except {
            self.scope.holders(source, &name.text, &name.span, std::iter::empty())?;
        }
        let except: Vec<_> = wildcard.except.iter().map(|name| name.text.clone()).collect();
        let covered = self.scope.range(source);
        self.facts.add(Facts::of_row(covered.clone().map(|index| self.scope.phase(index)).min().unwrap_or_default()));
        self.scope.sources[covered].iter_mut().for_each(|source| source.use_all(&except));
        Ok((source.map(|source| self.scope.sources[source].part), except))
    }

    /// A wildcard as an argument: the row as an object.
    pub fn whole_row(&mut self, wildcard: &Wildcard, span: &Span) -> Result<Expr, PlanError> {
        let (part, except) = self.wildcard(wildcard)?;
        let mut members = Vec::new();
        for (name, value) in &wildcard.replace {
            members.extend([Expr::literal(name.text.clone().into()), self.lower(value)?]);
        }
        let apply = |name, arguments| {
            let call = Function::find(name).and_then(|function| Expr::call(function, arguments, &self.environment));
            call.map_err(|error| PlanError::at(span, error))
        };
        let mut row = Expr::row(part);
        if !except.is_empty() {
            row = apply("erase", vec![row, Expr::literal(Value::Array(except.into_iter().map(Value::Str).collect()))])?;
        }
        if !members.is_empty() {
            row = apply("object_concat", vec![row, apply("object_construct", members)?])?;
        }
        self.facts.calls_function = true;
        Ok(row)
    }
}

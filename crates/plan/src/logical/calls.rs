//! Resolves calls, and checks that each may stand where it does.

use std::rc::Rc;

use brooklet_core::data::Value;
use brooklet_core::diagnostic::Kind;
use brooklet_expr::{self as expr, Function, Role, SharedFunction};
use brooklet_sql::{self as sql, Call, ExprKind as K, Name, Span, Wildcard};

use super::aliases::HIDDEN_READ_SIZE;
use super::clauses::check_keys;
use super::expr::{Expr, Facts, Node, Phase, WindowValue};
use super::resolver::{Place, Resolver};
use crate::PlanError;
use crate::operator::alert::STATE;
use crate::scope::SourceSet;

pub const DELAY: &str = "delay";
pub const DEDUP_TRIGGER: &str = "dedup_trigger";
pub const WITHIN_FUNCTION: &str = "date_diff_within";

const NO_MODIFIER: &str = "is no aggregate, so it cannot have DISTINCT or FILTER";
const NO_OVER: &str = "cannot have OVER, which is for analytic functions such as lag and acc_sum";

/// A call of `dict_get` or one of its relatives.
pub struct DictionaryCall {
    pub form: LookupForm,
    pub dictionary: Name,
    pub attributes: Vec<Name>,
    /// How many of the operands make up the key.
    pub key_width: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupForm {
    Get,
    OrDefault,
    OrNull,
    Has,
}

impl LookupForm {
    /// Takes `dict_get_or_null` and `dictGetOrNull` alike.
    fn of(call: &Call) -> Option<Self> {
        match call.function.strip_prefix("dict")?.replace('_', "").as_str() {
            "get" => Some(Self::Get),
            "getordefault" => Some(Self::OrDefault),
            "getornull" => Some(Self::OrNull),
            "has" => Some(Self::Has),
            _ => None,
        }
    }

    fn usage(self) -> &'static str {
        match self {
            Self::Get | Self::OrNull => "('dictionary', 'column', key)",
            Self::OrDefault => "('dictionary', 'column', key, default)",
            Self::Has => "('dictionary', key)",
        }
    }
}

/// Finds the function, and checks that `OVER`, `DISTINCT` and `FILTER` suit it.
pub(super) fn function_of(call: &Call, span: &Span) -> Result<&'static Function, PlanError> {
    if has_modifier(call) && LookupForm::of(call).is_some() {
        return Err(PlanError::at(span, format!("{}() {NO_MODIFIER}", call.function)));
    }
    let function = Function::find(&call.function)
        .map_err(|error| PlanError::at(span, error).with_kind(Kind::UnknownFunction(call.function.as_str().into())))?;
    let problem = match (&call.over, function.role()) {
        (_, Role::Analytic) if call.filter.is_some() => {
            "is no aggregate, so it cannot have FILTER; write OVER (WHEN …)"
        }
        (_, role) if role != Role::Aggregate && has_modifier(call) => NO_MODIFIER,
        (None, _) => return Ok(function),
        (Some(over), Role::Analytic) if over.order_by.is_empty() => return Ok(function),
        (Some(over), Role::RowNumber) if over.when.is_none() => return Ok(function),
        (Some(_), Role::Analytic) => "takes rows as they arrive, so its OVER cannot have ORDER BY",
        (Some(_), Role::RowNumber) => "numbers every row, so its OVER cannot have WHEN",
        (Some(_), _) => NO_OVER,
    };
    Err(PlanError::at(span, format!("{}() {problem}", call.function)))
}

fn has_modifier(call: &Call) -> bool {
    call.is_distinct || call.filter.is_some()
}

/// A call that is being resolved.
#[derive(Clone, Copy)]
struct Site<'q> {
    function: &'static Function,
    call: &'q Call,
    syntax: &'q sql::Expr,
    place: Place,
}

impl Site<'_> {
    fn misplaced(self) -> PlanError {
        PlanError::at(&self.syntax.span, format!("{}() cannot stand in {}", self.call.function, self.place.name))
    }

    /// For a function that takes no arguments.
    fn check_count(self) -> Result<(), PlanError> {
        let placeholders = vec![expr::Expr::column(""); self.call.arguments.len()];
        self.function.check(&placeholders).map_err(|error| PlanError::at(&self.syntax.span, error))
    }
}

impl<'q> Resolver<'_, 'q> {
    pub(super) fn call(&mut self, call: &'q Call, syntax: &'q sql::Expr, place: Place) -> Result<Expr<'q>, PlanError> {
        if let Some(form) = LookupForm::of(call).filter(|_| !has_modifier(call)) {
            return self.dictionary(form, call, syntax, place);
        }
        if call.function == WITHIN_FUNCTION && place == Place::ON && !has_modifier(call) {
            return self.within(call, syntax);
        }
        if let Some(function) = self.catalog_function(call) {
            return self.catalog_call(function, call, syntax, place);
        }
        let function = function_of(call, &syntax.span)?;
        call.over.iter().try_for_each(|over| check_keys("PARTITION BY", &over.partition_by))?;
        let resolve = match function.role() {
            Role::Scalar => Self::scalar,
            Role::Analytic => Self::analytic,
            Role::Aggregate => Self::aggregate,
            Role::RowNumber => Self::row_number,
            Role::Meta => Self::meta,
            Role::WindowStart | Role::WindowEnd | Role::WindowTrigger => Self::window_value,
            Role::AlertValue => Self::alert_value,
            Role::ChangedColumns | Role::Unnest | Role::Extract => Self::refuse_spread,
        };
        resolve(self, Site { function, call, syntax, place })
    }

    /// A catalog cannot redefine a built-in function.
    pub(super) fn catalog_function(&self, call: &Call) -> Option<SharedFunction> {
        self.catalog?.function(&call.function).filter(|_| Function::find(&call.function).is_err())
    }

    fn catalog_call(
        &mut self,
        function: SharedFunction,
        call: &'q Call,
        syntax: &'q sql::Expr,
        place: Place,
    ) -> Result<Expr<'q>, PlanError> {
        if call.over.is_some() {
            return Err(PlanError::at(&syntax.span, format!("{}() {NO_OVER}", call.function)));
        }
        if has_modifier(call) {
            return Err(PlanError::at(&syntax.span, format!("{}() cannot have DISTINCT or FILTER", call.function)));
        }
        let arguments = match function.is_aggregate() {
            true => self.collected_arguments(call, syntax, place)?,
            false => self.resolve_all(&call.arguments, place)?,
        };
        let mut facts = Facts::of_all(&arguments);
        facts.calls.any = true;
        facts.calls.are_volatile = true;
        Ok(self.node(Node::CatalogCall(call.function.clone(), function), arguments, syntax, facts))
    }

    /// `collect(argument)` for each argument of a catalog's aggregate.
    fn collected_arguments(
        &mut self,
        call: &'q Call,
        syntax: &'q sql::Expr,
        place: Place,
    ) -> Result<Vec<Expr<'q>>, PlanError> {
        let function = Function::find("collect").map_err(PlanError::new)?;
        if !place.takes_aggregates() {
            return Err(Site { function, call, syntax, place }.misplaced());
        }
        let mut collected = Vec::new();
        for argument in self.resolve_all(&call.arguments, Place::AGGREGATE_ARGUMENT)? {
            let node =
                Node::Aggregate { function, in_where: place == Place::WHERE, is_distinct: false, has_filter: false };
            let facts = Facts { phase: Phase::Grouped, aggregates: true, ..Facts::default() };
            collected.push(self.node(node, vec![argument], syntax, facts));
        }
        Ok(collected)
    }

    fn refuse_spread(&mut self, site: Site<'q>) -> Result<Expr<'q>, PlanError> {
        Err(PlanError::at(&site.syntax.span, format!("{}() can only be a whole item of SELECT", site.call.function)))
    }

    fn within(&mut self, call: &'q Call, syntax: &'q sql::Expr) -> Result<Expr<'q>, PlanError> {
        let arguments = self.resolve_all(&call.arguments, Place::ON)?;
        let facts = Facts::of_all(&arguments);
        Ok(self.node(Node::Within, arguments, syntax, facts))
    }

    fn scalar(&mut self, site: Site<'q>) -> Result<Expr<'q>, PlanError> {
        let mut arguments = Vec::new();
        for (position, argument) in site.call.arguments.iter().enumerate() {
            let array = self.unnested_column(argument).filter(|_| site.function.takes_array_at(position));
            arguments.push(match array {
                Some(name) => self.column(None, name, &Vec::new(), argument)?,
                None => self.resolve(argument, site.place)?,
            });
        }
        Ok(self.scalar_node(site, arguments))
    }

    fn scalar_node(&mut self, Site { function, syntax, place, .. }: Site<'q>, arguments: Vec<Expr<'q>>) -> Expr<'q> {
        if function.name == DELAY && place != Place::SELECT {
            self.warn(syntax, format!("delay() holds no row back in {}; move it to the SELECT list", place.name));
        }
        // HAVING judges a window, and so goes by its end even where the rows keep their own times.
        if self.has_window && place == Place::HAVING && function.reads_event_time() && arguments.is_empty() {
            return self.window_node(WindowValue::End, syntax);
        }
        let mut facts = Facts::of_all(&arguments);
        facts.calls.any = true;
        facts.calls.count_hits |= function.counts_hits();
        facts.calls.read_event_time |= function.reads_event_time();
        facts.calls.are_volatile |= function.is_volatile();
        // They count windows, so they make the query one of aggregates.
        facts.aggregates |= function.counts_windows() && self.has_window;
        self.node(Node::Scalar(function), arguments, syntax, facts)
    }

    fn analytic(&mut self, site: Site<'q>) -> Result<Expr<'q>, PlanError> {
        let operands = self.resolve_all(site.syntax.children(), Place::per_row("an analytic function"))?;
        self.analytic_node(site, operands)
    }

    fn analytic_node(&self, site: Site<'q>, operands: Vec<Expr<'q>>) -> Result<Expr<'q>, PlanError> {
        let Site { function, call, syntax, place } = site;
        let mut facts = Facts { reads_row: true, aggregates: false, ..Facts::of_all(&operands).computed_earlier(0) };
        if place == Place::ON && facts.phase == Phase::Joined {
            let message = "an analytic function in ON cannot read a table; move the term to WHERE";
            return Err(PlanError::at(&syntax.span, message));
        }
        // It sees a row once that has passed every condition and has been held.
        if function.name == DEDUP_TRIGGER {
            facts.phase = Phase::Numbered;
        }
        if facts.phase > place.latest {
            return Err(site.misplaced());
        }
        let has_when = call.over.as_ref().is_some_and(|over| over.when.is_some());
        Ok(self.node(Node::Analytic { function, arguments: call.arguments.len(), has_when }, operands, syntax, facts))
    }

    fn aggregate(&mut self, site: Site<'q>) -> Result<Expr<'q>, PlanError> {
        let Site { function, call, syntax, place } = site;
        if !place.takes_aggregates() {
            return Err(site.misplaced());
        }
        let is_star = |argument: &sql::Expr| matches!(&argument.kind, K::Wildcard(it) if **it == Wildcard::default());
        let mut arguments = match &call.arguments[..] {
            // It reads no column, so it must not make the rule check or keep any.
            [only] if is_star(only) && function.name == "count" && !call.is_distinct => Vec::new(),
            [] => return site.check_count().and(Err(site.misplaced())),
            written => self.resolve_all(written, Place::AGGREGATE_ARGUMENT)?,
        };
        arguments.extend(self.resolve_all(&call.filter, Place::AGGREGATE_ARGUMENT)?);
        if function.name == "deduplicate" {
            self.scope.sources.iter_mut().for_each(|source| source.use_all(&[]));
        }
        let facts = Facts { phase: Phase::Grouped, aggregates: true, ..Facts::default() };
        let node = Node::Aggregate {
            function,
            in_where: place == Place::WHERE,
            is_distinct: call.is_distinct,
            has_filter: call.filter.is_some(),
        };
        Ok(self.node(node, arguments, syntax, facts))
    }

    fn window_value(&mut self, site: Site<'q>) -> Result<Expr<'q>, PlanError> {
        site.check_count()?;
        if !self.has_window {
            self.warn(site.syntax, format!("`{}` is always null, because the rule has no window", site.call));
            return Ok(self.literal(Value::Null, site.syntax));
        }
        if site.place.latest < Phase::Grouped {
            return Err(site.misplaced());
        }
        let value = match site.function.role() {
            Role::WindowStart => WindowValue::Start,
            Role::WindowEnd => WindowValue::End,
            _ => WindowValue::Trigger,
        };
        Ok(self.window_node(value, site.syntax))
    }

    fn window_node(&self, value: WindowValue, syntax: &'q sql::Expr) -> Expr<'q> {
        self.node(Node::WindowValue(value), Vec::new(), syntax, Facts { phase: Phase::Grouped, ..Facts::default() })
    }

    fn alert_value(&mut self, site: Site<'q>) -> Result<Expr<'q>, PlanError> {
        site.check_count()?;
        if !self.has_alert {
            self.warn(site.syntax, format!("`{}` is always null, because the rule has no ALERT", site.call));
            return Ok(self.literal(Value::Null, site.syntax));
        }
        if site.place.latest < Phase::Grouped {
            return Err(site.misplaced());
        }
        self.shows_alert_state |= site.function.name == STATE && site.place == Place::SELECT;
        let facts = Facts { phase: Phase::Grouped, ..Facts::default() };
        Ok(self.node(Node::AlertValue(site.function), Vec::new(), site.syntax, facts))
    }

    fn row_number(&mut self, site: Site<'q>) -> Result<Expr<'q>, PlanError> {
        site.check_count()?;
        if site.place.latest < Phase::Numbered {
            return Err(site.misplaced());
        }
        let place = Place { name: "the OVER of row_number()", latest: Phase::Grouped };
        let mut operands = Vec::new();
        let mut descending = Vec::new();
        if let Some(over) = &site.call.over {
            operands = self.resolve_all(&over.partition_by, place)?;
            for key in self.sort_keys(&over.order_by, place)? {
                operands.push(key.expr);
                descending.push(key.descending);
            }
        }
        let facts = Facts { phase: Phase::Numbered, ..Facts::of_all(&operands).computed_earlier(0) };
        Ok(self.node(Node::RowNumber { descending }, operands, site.syntax, facts))
    }

    /// Its argument is a key of the metadata, and not a column.
    fn meta(&mut self, Site { call, syntax, .. }: Site<'q>) -> Result<Expr<'q>, PlanError> {
        let usage =
            || PlanError::at(&syntax.span, format!("{0}() takes one key, as in {0}(topic), or `*`", call.function));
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
        let source = source.filter(|_| self.scope.sources.len() > 1);
        let facts = match source {
            Some(source) => {
                self.scope.sources[source].uses_meta = true;
                self.facts_of_reading(SourceSet::only(source))
            }
            None => {
                self.scope.reads_meta = true;
                Facts { reads_row: true, ..Facts::default() }
            }
        };
        let meta = self.node(Node::Meta { source, key: key.cloned() }, Vec::new(), syntax, facts);
        let mut member = self.members_of(meta, members, syntax);
        Rc::make_mut(&mut member.0).facts.size = 1;
        Ok(member)
    }

    fn dictionary(
        &mut self,
        form: LookupForm,
        call: &'q Call,
        syntax: &'q sql::Expr,
        place: Place,
    ) -> Result<Expr<'q>, PlanError> {
        let usage = || PlanError::at(&syntax.span, format!("write it as {}{}", call.function, form.usage()));
        let name = |expr: &sql::Expr| match expr.as_literal() {
            Some(Value::Str(text)) => Ok(Name { text: text.clone(), span: expr.span.clone() }),
            _ => Err(usage()),
        };
        let (dictionary, attributes, key, defaults) = match (form, &call.arguments[..], &call.over) {
            (LookupForm::Has, [dictionary, key], None) => (dictionary, &[][..], key, &[][..]),
            (LookupForm::Get | LookupForm::OrNull, [dictionary, wanted, key], None) => {
                (dictionary, tuple_members(wanted), key, &[][..])
            }
            (LookupForm::OrDefault, [dictionary, wanted, key, defaults], None)
                if tuple_members(wanted).len() == tuple_members(defaults).len() =>
            {
                (dictionary, tuple_members(wanted), key, tuple_members(defaults))
            }
            _ => return Err(usage()),
        };
        let mut dictionary = name(dictionary)?;
        dictionary.text = dictionary.text.strip_prefix("default.").unwrap_or(&dictionary.text).into();
        let attributes = attributes.iter().map(name).collect::<Result<_, _>>()?;
        let key = tuple_members(key);
        let operands = self.resolve_all(key.iter().chain(defaults), place)?;
        let facts = Facts { reads_row: true, ..Facts::of_all(&operands).computed_earlier(HIDDEN_READ_SIZE) };
        if place == Place::ON && facts.phase == Phase::Joined {
            let message = format!("{}() in ON cannot read a joined table; move the term to WHERE", call.function);
            return Err(PlanError::at(&syntax.span, message));
        }
        let call = DictionaryCall { form, dictionary, attributes, key_width: key.len() };
        Ok(self.node(Node::Dictionary(Rc::new(call)), operands, syntax, facts))
    }
}

/// The members of a tuple, or else the one expression.
fn tuple_members(expr: &sql::Expr) -> &[sql::Expr] {
    match &expr.kind {
        K::Call(call) if call.function == "tuple" => &call.arguments,
        _ => std::slice::from_ref(expr),
    }
}

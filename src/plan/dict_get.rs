//! Plans `dict_get` and its relatives. Each call becomes a step that looks up a whole batch.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::builder::Step;
use super::hidden::{Pending, Phase, Work, hidden_reads};
use super::joins::prober;
use super::lower::{Facts, Lowering, Place};
use super::mutable::followed;
use super::{Catalog, PlanError, Relation, RelationKind};
use crate::data::{DataType, DateTime, Field, Refined, Text, Value, did_you_mean};
use crate::expr::{Expr, Strictness};
use crate::operator::compute::Computation;
use crate::operator::dict_get::{Attribute, DictGet, Wanted};
use crate::sql::{self, Call, ExprKind as K, Name, Span};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Get,
    OrDefault,
    OrNull,
    Has,
}

/// Where a lookup's step goes among the others, and the hidden column that it fills.
pub struct Slot {
    pub index: usize,
    pub column: Text,
}

/// A call whose dictionary has yet to be found in the catalog.
pub struct LookupCall {
    form: Form,
    slot: Slot,
    dictionary: Name,
    attributes: Vec<Name>,
    keys: Vec<Expr>,
    defaults: Vec<Expr>,
    written: String,
}

impl Form {
    /// Takes `dict_get_or_null` and `dictGetOrNull` alike.
    pub fn of(call: &Call) -> Option<Self> {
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

/// The members of a tuple, or else the one expression.
fn members(expr: &sql::Expr) -> &[sql::Expr] {
    match &expr.kind {
        K::Call(call) if call.function == "tuple" => &call.arguments,
        _ => std::slice::from_ref(expr),
    }
}

/// `dict_has` is true or false as a condition, and 1 or 0 as a value, as it is in Timeplus.
fn as_value(written: &sql::Expr, lowered: Expr) -> Expr {
    match &written.bare().kind {
        K::Call(call) if Form::of(call) == Some(Form::Has) => {
            Expr::case(None, vec![(lowered, Expr::literal(Value::Int(1)))], Some(Expr::literal(Value::Int(0))))
        }
        _ => lowered,
    }
}

/// One side of a binary operator.
pub fn as_operand(written: &sql::Expr, other: &sql::Expr, lowered: Expr) -> Expr {
    if matches!(other.as_literal(), Some(Value::Bool(_))) { lowered } else { as_value(written, lowered) }
}

/// What `dict_get` gives for an absent key.
fn default_of(field: &Field) -> Value {
    field.default.clone().unwrap_or_else(|| match field.data_type {
        DataType::BigInt | DataType::Refined(Refined::Integer { .. } | Refined::Decimal { .. }) => Value::Int(0),
        DataType::Float => Value::Float(0.0),
        DataType::String | DataType::Refined(Refined::FixedString(_)) => "".into(),
        DataType::Boolean => Value::Bool(false),
        DataType::DateTime => DateTime::from_millis(0, &TimeZone::UTC).into(),
        DataType::Array(_) => Value::Array([].into()),
        _ => Value::Null,
    })
}

impl Lowering {
    /// Lowers an item of the select list.
    pub fn lower_value(&mut self, expr: &sql::Expr) -> Result<Expr, PlanError> {
        self.lower(expr).map(|lowered| as_value(expr, lowered))
    }

    pub fn lookup_call(&mut self, form: Form, call: &Call, span: &Span) -> Result<Expr, PlanError> {
        let usage = || PlanError::at(span, format!("write it as {}{}", call.function, form.usage()));
        let name = |expr: &sql::Expr| match expr.as_literal() {
            Some(Value::Str(text)) => Ok(Name { text: text.clone(), span: expr.span.clone() }),
            _ => Err(usage()),
        };
        let (dictionary, attributes, key, defaults) = match (form, &call.arguments[..], &call.over) {
            (Form::Has, [dictionary, key], None) => (dictionary, &[][..], key, &[][..]),
            (Form::Get | Form::OrNull, [dictionary, wanted, key], None) => (dictionary, members(wanted), key, &[][..]),
            (Form::OrDefault, [dictionary, wanted, key, or], None) if members(wanted).len() == members(or).len() => {
                (dictionary, members(wanted), key, members(or))
            }
            _ => return Err(usage()),
        };
        let (dictionary, attributes) = (name(dictionary)?, attributes.iter().map(name).collect::<Result<_, _>>()?);
        let dictionary =
            Name { text: dictionary.text.strip_prefix("default.").unwrap_or(&dictionary.text).into(), ..dictionary };
        let ((keys, defaults), facts) =
            self.within(self.place, |this| Ok((this.lower_all(members(key))?, this.lower_all(defaults)?)))?;
        let (slot, read) = self.reserve_lookup(call, span, facts, keys.iter().chain(&defaults))?;
        let written = call.to_string();
        self.hidden.lookup_calls.push(LookupCall { form, slot, dictionary, attributes, keys, defaults, written });
        Ok(read)
    }

    /// Makes room for the step of a lookup that reads `inputs`. Also returns the expression that reads its answer.
    pub fn reserve_lookup<'a>(
        &mut self,
        call: &Call,
        span: &Span,
        facts: Facts,
        inputs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<(Slot, Expr), PlanError> {
        if self.place == Place::ON && facts.phase == Phase::Joined {
            let message = format!("{}() in ON cannot read a joined table; move the term to WHERE", call.function);
            return Err(PlanError::at(span, message));
        }
        self.facts.add(Facts { size: 4, calls_function: false, reads_row: true, ..facts });

        let slot = Slot { index: self.hidden.lookup_steps.len(), column: self.hidden.new_name("lookup") };
        self.hidden.lookup_steps.push(None);
        self.hidden.pending.push(Pending {
            name: slot.column.clone(),
            work: Work::Lookup(slot.index),
            phase: facts.phase,
            reads: hidden_reads(inputs),
            written: call.to_string(),
        });
        let read = Computation::read_alias(&slot.column);
        Ok((slot, read))
    }

    /// Makes a step of each call, and returns the tables that they read.
    pub fn bind_lookups(&mut self, catalog: &dyn Catalog) -> Result<Vec<Arc<Relation>>, PlanError> {
        let mut tables = Vec::new();
        for call in std::mem::take(&mut self.hidden.lookup_calls) {
            let Name { text, span } = &call.dictionary;
            let is_keyed =
                |table: &Arc<Relation>| table.kind == RelationKind::LookupTable && !table.options.key.is_empty();
            let table = catalog.relation(text).map(|it| followed(it, catalog)).filter(is_keyed).ok_or_else(|| {
                let hint = did_you_mean(text, catalog.names().iter().map(String::as_str).filter(|it| it != text));
                PlanError::at(span, format!("there is no dictionary, or table with a key, named `{text}`{hint}"))
            })?;
            let index = call.slot.index;
            self.hidden.lookup_steps[index] = Some(self.lookup_step(call, &table, catalog)?);
            tables.push(table);
        }
        Ok(tables)
    }

    fn lookup_step(&self, call: LookupCall, table: &Relation, catalog: &dyn Catalog) -> Result<Step, PlanError> {
        let LookupCall { form, slot, dictionary: Name { text, span }, attributes, keys, defaults, written } = call;
        let (key, environment) = (&table.options.key, &self.environment);
        if keys.len() != key.len() {
            let message = format!("the key of `{text}` is ({}); give a value for each, as a tuple", key.join(", "));
            return Err(PlanError::at(&span, message));
        }
        let mut defaults = defaults.into_iter();
        let attribute = |Name { text: name, span }| {
            if !table.may_have(&name) {
                let hint = did_you_mean(&name, table.schema.names());
                return Err(PlanError::at(&span, format!("there is no column `{name}` in `{text}`{hint}")));
            }
            let field = table.schema.field(&name);
            let usual = || Expr::literal(field.filter(|_| form == Form::Get).map(default_of).unwrap_or_default());
            let (fallback, data_type) = (defaults.next().unwrap_or_else(usual), field.map(|it| it.data_type.clone()));
            Ok(Attribute { name, fallback, data_type })
        };
        let wanted = match <[_; 1]>::try_from(attributes.into_iter().map(attribute).collect::<Result<Vec<_>, _>>()?) {
            Ok([only]) => Wanted::One(only),
            Err(none) if none.is_empty() => Wanted::Presence,
            Err(several) => Wanted::Several(several),
        };
        let prober = prober(catalog, (table, false), key, keys, environment, &span)?;
        let converter = table.converter(Strictness::Cast, &environment.zone)?;
        let operator = DictGet::new(slot.column, prober, wanted, converter, environment.clone());
        Ok(Step::new("lookup", ("Lookup", written), operator))
    }
}

//! Plans `dict_get` and its relatives. Each call becomes a step that looks up a whole batch.

use std::sync::Arc;

use brooklet_core::data::{DataType, DateTime, Field, Refined, Value, did_you_mean};
use brooklet_core::diagnostic::Kind;
use brooklet_expr::{Expr, Strictness};
use brooklet_sql::Name;
use jiff::tz::TimeZone;

use super::builder::Step;
use super::hidden::{HiddenColumn, Work};
use super::joins::prober;
use super::logical::{self, DictionaryCall, LookupForm};
use super::lower::Lowering;
use super::mutable::followed;
use super::{Catalog, PlanError, Relation, RelationKind};
use crate::operator::compute::Computation;
use crate::operator::dict_get::{Attribute, DictGet, Wanted};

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

impl Lowering<'_> {
    pub fn dictionary(&mut self, call: &DictionaryCall, expr: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let view = self.lookup_view(expr, &expr.facts)?;
        let inputs = self.in_view(view, |this| this.lower_all(&expr.operands))?;
        let column = self.in_view(view, |this| this.column_for("lookup", expr.meaning, &expr.facts));
        let catalog = self
            .catalog
            .ok_or_else(|| PlanError::at(expr.span(), format!("`{}` can only stand in a SELECT", expr.syntax)))?;
        let table = find_dictionary(&call.dictionary, catalog)?;
        let operator = self.dict_get(call, &column, &inputs, &table, catalog)?;
        if !self.hidden.has(&column.name) {
            self.dictionaries.push(table);
        }
        self.declare_lookup(column, operator, inputs, expr)
    }

    /// Gives what reads the lookup's answer.
    pub fn declare_lookup(
        &mut self,
        column: HiddenColumn,
        operator: DictGet,
        inputs: Vec<Expr>,
        expr: &logical::Expr<'_>,
    ) -> Result<Expr, PlanError> {
        let written = expr.syntax.to_string();
        let lookup = Some(column.meaning_in_view);
        let step = Step { lookup, ..Step::new("lookup", ("Lookup", written.clone()), operator) };
        let name = self.hidden.declare(column, Work::Step { step, inputs }, written);
        self.if_computed(Computation::read_alias(&name), expr)
    }

    /// `inputs` are the parts of the key, then the defaults.
    fn dict_get(
        &self,
        call: &DictionaryCall,
        column: &HiddenColumn,
        inputs: &[Expr],
        table: &Relation,
        catalog: &dyn Catalog,
    ) -> Result<DictGet, PlanError> {
        let Name { text: dictionary, span } = &call.dictionary;
        let key_columns = &table.options.key;
        if call.key_width != key_columns.len() {
            let columns = key_columns.join(", ");
            let message = format!("the key of `{dictionary}` is ({columns}); give a value for each, as a tuple");
            return Err(PlanError::at(span, message));
        }
        let (keys, defaults) = inputs.split_at(call.key_width);
        let mut attributes = Vec::new();
        for (position, Name { text: name, span }) in call.attributes.iter().enumerate() {
            if !table.may_have(name) {
                let hint = did_you_mean(name, table.schema.names());
                return Err(PlanError::at(span, format!("there is no column `{name}` in `{dictionary}`{hint}")));
            }
            let field = table.schema.field(name);
            let usual = field.filter(|_| call.form == LookupForm::Get).map(default_of).unwrap_or_default();
            attributes.push(Attribute {
                name: name.clone(),
                fallback: defaults.get(position).cloned().unwrap_or_else(|| Expr::literal(usual)),
                data_type: field.map(|field| field.data_type.clone()),
            });
        }
        let wanted = match <[_; 1]>::try_from(attributes) {
            Ok([only]) => Wanted::One(only),
            Err(none) if none.is_empty() => Wanted::Presence,
            Err(several) => Wanted::Several(several),
        };
        let prober = prober(catalog, (table, false), key_columns, keys.to_vec(), &self.environment, span)?;
        let converter = table.converter(Strictness::Cast, &self.environment.zone)?;
        Ok(DictGet::new(column.name.clone(), prober, wanted, converter, self.environment.clone()))
    }
}

fn find_dictionary(Name { text, span }: &Name, catalog: &dyn Catalog) -> Result<Arc<Relation>, PlanError> {
    let is_keyed = |table: &Arc<Relation>| table.kind == RelationKind::LookupTable && !table.options.key.is_empty();
    catalog.relation(text).map(|it| followed(it, catalog)).filter(is_keyed).ok_or_else(|| {
        let hint = did_you_mean(text, catalog.names().iter().map(String::as_str).filter(|it| it != text));
        PlanError::at(span, format!("there is no dictionary, or table with a key, named `{text}`{hint}"))
            .with_kind(Kind::Missing(text.as_str().into()))
    })
}

//! Plans `get_keyed_state`. With a store, each call becomes a step that looks up a whole batch, as `dict_get` does.

use std::fmt;
use std::sync::Arc;

use super::PlanError;
use super::builder::Step;
use super::lower::Lowering;
use crate::expr::{Converter, Expr, Function, Strictness, TimeReader};
use crate::operator::dict_get::{Attribute, DictGet, Wanted};
use crate::operator::probing::{Prober, Probing};
use crate::sql::{Call, Span};
use crate::table::Lookup;

/// What `get_keyed_state` reads.
#[derive(Clone, Default)]
pub enum KeyedState {
    /// Every call gives its default.
    #[default]
    NoStore,
    /// Finds the column [`KeyedState::VALUE`] by [`KeyedState::KEY`].
    Store(Arc<dyn Lookup>),
    /// A store is named but cannot be read, for this reason.
    Unreadable(String),
}

impl KeyedState {
    pub const FUNCTION: &str = "get_keyed_state";
    pub const KEY: &str = "key";
    pub const VALUE: &str = "val";
}

impl fmt::Debug for KeyedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoStore => "NoStore",
            Self::Store(_) => "Store",
            Self::Unreadable(_) => "Unreadable",
        })
    }
}

impl Lowering {
    /// `None` where there is no store, so that the call is an ordinary one.
    pub fn keyed_state_call(&mut self, call: &Call, span: &Span) -> Result<Option<Expr>, PlanError> {
        let (store, [key, data_type, default]) = match (&self.keyed_state, call.arguments.as_slice()) {
            (KeyedState::Store(store), [key, data_type, default]) => (store.clone(), [key, data_type, default]),
            (KeyedState::Unreadable(reason), _) => {
                return Err(PlanError::at(span, format!("{}() cannot read its store: {reason}", call.function)));
            }
            _ => return Ok(None),
        };
        let (key, facts) = self.lower_in(self.place, key)?;
        let (slot, stored) = self.reserve_lookup(call, span, facts, [&key])?;

        let converter = Converter::new(Strictness::Cast, TimeReader::in_zone(&self.environment.zone));
        let probing =
            Probing { exprs: vec![key], types: vec![None], converter: converter.clone(), tries_unconverted: false };
        let value =
            Attribute { name: KeyedState::VALUE.into(), fallback: Expr::literal(Default::default()), data_type: None };
        let prober = Prober::new(store, probing);
        let operator = DictGet::new(slot.column, prober, Wanted::One(value), converter, self.environment.clone());
        self.hidden.lookup_steps[slot.index] = Some(Step::new("lookup", ("Lookup", call.to_string()), operator));

        let cast = Function::find("cast").expect("cast is a built-in function");
        let arguments = vec![stored.clone(), self.lower(data_type)?];
        let converted = Expr::call(cast, arguments, &self.environment).map_err(|error| PlanError::at(span, error))?;
        self.facts.calls_function = true;
        Ok(Some(Expr::case(None, vec![(stored.null_test(false), self.lower(default)?)], Some(converted))))
    }
}

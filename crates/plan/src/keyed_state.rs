//! Plans `get_keyed_state`. With a store, each call becomes a step that looks up a whole batch, as `dict_get` does.

use std::fmt;
use std::sync::Arc;

use brooklet_core::data::Value;
use brooklet_expr::{Converter, Expr, Function, Strictness, TimeReader};
use brooklet_table::Lookup;

use super::PlanError;
use super::digest::Digest;
use super::logical;
use super::lower::Lowering;
use crate::operator::dict_get::{Attribute, DictGet, Wanted};
use crate::operator::probing::{Prober, Probing};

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

impl Lowering<'_> {
    /// Where there is no store, the call is an ordinary one.
    pub fn reads_keyed_state(&self, function: &Function) -> bool {
        function.name == KeyedState::FUNCTION && !matches!(self.keyed_state, KeyedState::NoStore)
    }

    pub fn stored_value(&mut self, call: &logical::Expr<'_>) -> Result<Expr, PlanError> {
        let (store, [key, data_type, default]) = match (&self.keyed_state, &call.operands[..]) {
            (KeyedState::Store(store), [key, data_type, default]) => (store.clone(), [key, data_type, default]),
            (KeyedState::Unreadable(reason), _) => {
                let message = format!("{}() cannot read its store: {reason}", KeyedState::FUNCTION);
                return Err(PlanError::at(call.span(), message));
            }
            _ => {
                let arguments = self.lower_all(&call.operands)?;
                return self.call_by_name(KeyedState::FUNCTION, arguments, call.span());
            }
        };
        let view = self.lookup_view(call, &key.facts)?;
        let meaning = Digest::of("keyed state").with(&key.meaning).finish();
        let column = self.in_view(view, |this| this.column_for("lookup", meaning, &key.facts));
        let keys = self.in_view(view, |this| this.lower_all([key]))?;

        let converter = Converter::new(Strictness::Cast, TimeReader::in_zone(&self.environment.zone));
        let probing =
            Probing { exprs: keys.clone(), types: vec![None], converter: converter.clone(), tries_unconverted: false };
        let value = Attribute { name: KeyedState::VALUE.into(), fallback: Expr::literal(Value::Null), data_type: None };
        let prober = Prober::new(store, probing);
        let operator =
            DictGet::new(column.name.clone(), prober, Wanted::One(value), converter, self.environment.clone());
        let stored = self.declare_lookup(column, operator, keys, call)?;

        let arguments = vec![stored.clone(), self.lower(data_type)?];
        let converted = self.call_by_name("cast", arguments, call.span())?;
        Ok(Expr::case(None, vec![(stored.null_test(false), self.lower(default)?)], Some(converted)))
    }
}

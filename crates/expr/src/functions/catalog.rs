//! Functions that are not built in, but defined in the catalog of a running engine.

use std::fmt::Debug;
use std::sync::Arc;

use brooklet_core::data::{RowError, Value};

use super::declare::OnNull;
use super::{Depends, Function, Param};

/// A scalar function that a catalog defines. Its results are bounded in size and depth like any other.
pub trait CatalogFunction: Debug + Send + Sync {
    /// An error fails only the row in hand.
    fn call(&self, arguments: &[&Value]) -> Result<Value, RowError>;

    /// Whether each argument is to be the array of its values over a group.
    fn is_aggregate(&self) -> bool {
        false
    }

    /// Its name in the case in which it was defined, which a column without an alias takes.
    fn name(&self) -> Option<&str> {
        None
    }
}

pub type SharedFunction = Arc<dyn CatalogFunction>;

/// How every such function is called. Nothing is known of what it depends on, so no call is worked out in advance.
pub(super) static DECLARATION: Function =
    Function::scalar("function", &[Param::any("v").optional().repeated()], |_| {
        unreachable!("the call site has the function itself")
    })
    .on_null(OnNull::Run)
    .depends_on(Depends::Moment);

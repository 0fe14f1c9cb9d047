//! Functions of all the rows of a window's group.

use super::Function;

pub(super) const FUNCTIONS: &[Function] = &[];

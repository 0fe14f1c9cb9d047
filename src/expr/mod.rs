//! Compiled expressions and the built-in functions.

//! A syntax tree to a pipeline of operators.

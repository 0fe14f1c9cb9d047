//! The tests of the sparkplug connector that need no other program.

mod edge;
mod host;

//! A sink that counts its messages as delivered and discards them.

mod connector;
pub(crate) mod descriptor;

pub(crate) use self::connector::register;

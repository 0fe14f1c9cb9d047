//! A sink that counts its messages as delivered and discards them.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;

pub(crate) use self::connector::register;

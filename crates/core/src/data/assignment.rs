//! The part of the keys that one of several nodes has.
//!
//! Invariant: a key's partition is what a NATS server's `partition` mapping makes of the same text. It
//! never changes, since stored state depends on it.

use std::fmt;
use std::str::FromStr;

use super::Value;
use crate::settings::SettingError;

/// In a NATS stream's DATASOURCE, the level that holds the number of the partition.
pub const PARTITION_LEVEL: &str = "{partition}";
/// What the memory topic of a shared table starts with. Only its bucket may change such a table.
pub const SHARED_TABLE_PREFIX: &str = "$nats/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assignment {
    index: u32,
    count: u32,
}

impl Default for Assignment {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl Assignment {
    /// The node's partition, counted from 0.
    pub fn index(self) -> u32 {
        self.index
    }

    pub fn count(self) -> u32 {
        self.count
    }

    pub fn is_whole(self) -> bool {
        self.count == 1
    }
}

/// By 32-bit FNV-1a. `count` is at least 1.
pub fn partition_of(key: &Value, count: u32) -> u32 {
    key.key_text().bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
        % count
}

impl FromStr for Assignment {
    type Err = SettingError;

    fn from_str(text: &str) -> Result<Self, SettingError> {
        let numbers =
            text.split_once('/').and_then(|(node, count)| node.trim().parse().ok().zip(count.trim().parse().ok()));
        match numbers {
            Some((node @ 1u32.., count)) if node <= count => Ok(Self { index: node - 1, count }),
            _ => Err(SettingError::about("partition", format!("`partition` cannot be {text:?}"))
                .with_help("the shares of four nodes are 1/4, 2/4, 3/4 and 4/4")),
        }
    }
}

impl fmt::Display for Assignment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index + 1, self.count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_count_from_one() {
        assert_eq!("2/4".parse::<Assignment>().map(|it| (it.index(), it.to_string())), Ok((1, "2/4".to_owned())));
        for wrong in ["0/4", "5/4", "1/0", "2", "-1/4", "a/b", ""] {
            assert!(wrong.parse::<Assignment>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn equal_keys_have_one_partition() {
        assert_eq!(partition_of(&"foobar".into(), u32::MAX), 0xbf9c_f968);
        let alike = [Value::Int(7_000_000), Value::Float(7e6), "7000000".into()].map(|it| partition_of(&it, 1000));
        assert_eq!(alike, [alike[0]; 3]);
    }
}

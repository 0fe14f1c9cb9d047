//! What users configure, in the forms that every layer reads: limits, and property maps.

mod duration;
mod limits;
mod props;

pub use duration::parse_duration;
pub use limits::Limits;
pub use props::{FromProp, Props, SettingError};

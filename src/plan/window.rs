//! Windows, aggregates and event time.

use super::PlanError;
use super::builder::{Builder, Port};
use super::grouped::{Grouped, StreamPort};

pub(super) fn plan(_: &mut Builder<'_>, _: Grouped) -> Result<Port, PlanError> {
    Err(PlanError::new("windows and aggregates are not supported"))
}

pub(super) fn watermark(_: &mut Builder<'_>, _: &[StreamPort]) -> Result<Port, PlanError> {
    Err(PlanError::new("event time is not supported"))
}

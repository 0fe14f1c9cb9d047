//! One poll: the requests that read a map's points, and the row that their replies make.
//!
//! Invariant: only the addresses of points are read. A device may refuse those in between, or act on their reading.

use std::ops::Range;
use std::sync::Arc;

use brooklet_core::compact::CompactSort;
use brooklet_core::data::{Row, Shape, Value};
use tokio_modbus::{Request, Response};

use super::address::Unit;
use super::error::{Refusal, RequestError};
use super::line::Line;
use super::point::{Point, Table};

const MAX_REGISTERS: u32 = 125;
const MAX_BITS: u32 = 2000;
/// How many refused points a message names.
const MAX_NAMED: usize = 5;

/// Reads the points of one map, and remembers which of them the unit will not give together.
pub struct Poller {
    shape: Arc<Shape>,
    /// In the order of their addresses.
    slots: Vec<Slot>,
    /// The slots that each request reads.
    blocks: Vec<Range<usize>>,
    had_refusals: bool,
}

/// A point, and its place in the row.
struct Slot {
    point: Point,
    column: usize,
}

/// What a poll has read.
pub struct Polled {
    /// A refused point is null in it.
    pub row: Row,
    /// Names the points that were refused, if any were.
    pub refusals: Option<String>,
}

/// Why a poll gave no row.
#[derive(Debug, thiserror::Error)]
pub enum PollError {
    #[error("{unit} {cause} (reading {table} addresses {first} to {last})")]
    Request { unit: String, cause: RequestError, table: Table, first: u16, last: u32 },
    #[error("{0}")]
    AllRefused(String),
}

impl Poller {
    pub fn new(points: Vec<Point>) -> Self {
        let shape = Shape::of(points.iter().map(|point| point.name.clone()));
        let mut slots = Vec::from_iter(points.into_iter().enumerate().map(|(column, point)| Slot { point, column }));
        slots.compact_sort_by_key(|slot| (slot.point.table, slot.point.address));
        Self { shape, blocks: neighbours(&slots), slots, had_refusals: false }
    }

    /// It ends at the first request that gets no answer, so a dead unit costs one timeout.
    pub async fn poll(&mut self, line: &Line, unit: &Unit) -> Result<Polled, PollError> {
        let mut values = vec![Value::Null; self.slots.len()];
        let mut refused = Vec::new();
        let mut next = 0;
        while let Some(block) = self.blocks.get(next).cloned() {
            let slots = &self.slots[block.clone()];
            let Point { table, address: first, .. } = slots[0].point;
            let end = slots.iter().map(|slot| slot.point.end()).max().unwrap_or_default();
            match read(line, unit, table, first, (end - u32::from(first)) as u16).await {
                Ok(words) => {
                    for Slot { point, column } in slots {
                        let own = &words[usize::from(point.address - first)..][..usize::from(point.width())];
                        values[*column] = point.decode(own);
                    }
                }
                Err(RequestError::Refused(_)) if slots.len() > 1 => {
                    let middle = block.start + block.len() / 2;
                    self.blocks[next] = block.start..middle;
                    self.blocks.insert(next + 1, middle..block.end);
                    continue;
                }
                Err(RequestError::Refused(refusal)) => refused.push((&slots[0].point, refusal)),
                Err(cause) => {
                    return Err(PollError::Request { unit: unit.to_string(), cause, table, first, last: end - 1 });
                }
            }
            next += 1;
        }

        // A device that was starting up takes whole blocks again.
        if self.had_refusals && refused.is_empty() {
            self.blocks = neighbours(&self.slots);
        }
        self.had_refusals = !refused.is_empty();
        if refused.len() == self.slots.len() {
            return Err(PollError::AllRefused(describe(unit, &refused)));
        }
        let refusals = self.had_refusals.then(|| describe(unit, &refused));
        Ok(Polled { row: Row::new(self.shape.clone(), values), refusals })
    }
}

/// Divides sorted slots into runs that touch or overlap, and that fit one request.
fn neighbours(slots: &[Slot]) -> Vec<Range<usize>> {
    let mut blocks: Vec<Range<usize>> = Vec::new();
    let mut end = 0;
    for (index, Slot { point, .. }) in slots.iter().enumerate() {
        let limit = if point.table.holds_bits() { MAX_BITS } else { MAX_REGISTERS };
        let joins = |first: &Point| {
            first.table == point.table
                && u32::from(point.address) <= end
                && point.end() - u32::from(first.address) <= limit
        };
        match blocks.last_mut() {
            Some(block) if joins(&slots[block.start].point) => {
                block.end = index + 1;
                end = end.max(point.end());
            }
            _ => {
                blocks.push(index..index + 1);
                end = point.end();
            }
        }
    }
    blocks
}

/// Gives exactly `count` words, with a bit as 0 or 1.
pub async fn read(line: &Line, unit: &Unit, table: Table, first: u16, count: u16) -> Result<Vec<u16>, RequestError> {
    let request = match table {
        Table::Coil => Request::ReadCoils(first, count),
        Table::Discrete => Request::ReadDiscreteInputs(first, count),
        Table::Holding => Request::ReadHoldingRegisters(first, count),
        Table::Input => Request::ReadInputRegisters(first, count),
    };
    let count = usize::from(count);
    match line.call(unit, request).await? {
        Response::ReadCoils(bits) | Response::ReadDiscreteInputs(bits) if bits.len() == count.next_multiple_of(8) => {
            Ok(bits.into_iter().take(count).map(u16::from).collect())
        }
        Response::ReadHoldingRegisters(words) | Response::ReadInputRegisters(words) if words.len() == count => {
            Ok(words)
        }
        _ => Err(RequestError::Malformed),
    }
}

/// Says which points `unit` has refused, and why.
pub fn describe(unit: &Unit, refused: &[(&Point, Refusal)]) -> String {
    let named = refused.iter().take(MAX_NAMED).map(|(point, refusal)| format!("{point}: {refusal}"));
    let mut text = format!("{unit} refused {}", Vec::from_iter(named).join("; "));
    if refused.len() > MAX_NAMED {
        text += &format!("; and {} more", refused.len() - MAX_NAMED);
    }
    if refused.iter().any(|(point, _)| (30_001..50_000).contains(&point.address)) {
        text += ". Addresses count from 0 in each table, so a manual's 40001 is holding address 0";
    }
    text
}

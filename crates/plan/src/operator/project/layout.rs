//! Where each output column comes from, worked out once for each shape of input.

use std::sync::Arc;

use brooklet_core::data::{Part, Shape, Text};
use brooklet_expr::Expr;
use indexmap::IndexMap;

/// The select list, less the functions that give several columns or rows. Of two columns with one
/// name, a computed one beats a plain one, which beats one from a wildcard.
#[derive(Default)]
pub struct Columns {
    pub stars: Vec<Star>,
    /// These keep an explicit null, and are left out where they are missing.
    pub plain: Vec<(Option<Part>, Text)>,
    pub computed: Vec<(Text, Expr, IfNull)>,
    /// Whether a missing plain column is sent as null.
    pub sends_missing: bool,
}

pub struct Star {
    pub part: Option<Part>,
    pub except: Vec<Text>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfNull {
    Send,
    /// A wildcard's column of the same name then shows through, as in eKuiper.
    Omit,
    /// Sent only in place of a wildcard's column, so that `REPLACE` can blank one.
    Replace,
}

pub struct Layout {
    /// The shape of a row from which nothing is omitted.
    pub shape: Arc<Shape>,
    pub cells: Box<[Cell]>,
}

#[derive(Clone, Copy)]
pub enum Cell {
    Slot(usize),
    Null,
    Kept { item: usize },
    Optional { item: usize, beneath: Option<usize> },
}

impl Columns {
    pub(super) fn layout(&self, input: &Arc<Shape>) -> Layout {
        let mut cells: IndexMap<&str, Cell> = IndexMap::new();
        for star in &self.stars {
            for (slot, column) in input.columns().iter().enumerate() {
                let is_wanted = match star.part {
                    Some(part) => column.part == part,
                    None => input.find(&column.name) == Some(slot),
                };
                if is_wanted && !star.except.contains(&column.name) {
                    cells.entry(&column.name).or_insert(Cell::Slot(slot));
                }
            }
        }
        for (part, name) in &self.plain {
            if let Some(slot) = part.map_or_else(|| input.find(name), |part| input.find_in(part, name)) {
                cells.insert(name, Cell::Slot(slot));
            } else if self.sends_missing {
                cells.entry(name).or_insert(Cell::Null);
            }
        }
        for (item, (name, _, if_null)) in self.computed.iter().enumerate() {
            let beneath = cells.get(name.as_str()).and_then(|cell| match *cell {
                Cell::Slot(slot) => Some(slot),
                _ => None,
            });
            let is_kept = *if_null == IfNull::Send || (*if_null == IfNull::Replace && beneath.is_some());
            cells.insert(name, if is_kept { Cell::Kept { item } } else { Cell::Optional { item, beneath } });
        }

        // Sharing the input's shape lets whatever reads this rule share its memos too.
        let shape = Shape::of(cells.keys().copied());
        Layout { shape: if shape == *input { input.clone() } else { shape }, cells: cells.into_values().collect() }
    }
}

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
    /// The slot of each cell, if the row is only copied.
    pub slots: Option<Box<[usize]>>,
}

#[derive(Clone, Copy)]
pub enum Cell {
    Slot(usize),
    Null,
    Kept { item: usize },
    Optional { item: usize, beneath: Option<usize> },
}

impl Cell {
    fn slot(&self) -> Option<usize> {
        if let Self::Slot(slot) = *self { Some(slot) } else { None }
    }
}

impl Columns {
    /// `*`.
    pub fn all() -> Self {
        Self { stars: vec![Star { part: None, except: Vec::new() }], ..Self::default() }
    }

    /// Leaves out what is not `wanted`, where that saves work.
    pub fn retain(&mut self, wanted: &[Text]) {
        self.plain.retain(|(_, name)| wanted.contains(name));
        self.computed.retain(|(name, ..)| wanted.contains(name));
        if let [star] = &self.stars[..] {
            let is_new = |name: &&Text| !star.except.contains(name) && self.plain.iter().all(|(_, it)| it != *name);
            let covered: Vec<_> = wanted.iter().filter(is_new).map(|name| (star.part, name.clone())).collect();
            self.plain.extend(covered);
            self.stars.clear();
        }
    }

    /// Whether it gives all of `wanted`, and does nothing but copy.
    pub fn only_copies(&self, wanted: &[Text]) -> bool {
        let is_copied = |name: &Text| self.plain.iter().any(|(_, copied)| copied == name);
        self.stars.is_empty() && self.computed.is_empty() && !self.sends_missing && wanted.iter().all(is_copied)
    }

    /// Gives each column that is the first of a pair the second as its name.
    pub fn rename(&mut self, pairs: &[(Text, Text)]) {
        let new_name = |name: &Text| pairs.iter().find(|(old, new)| old == name && new != name).map(|(_, new)| new);
        let if_null = if self.sends_missing { IfNull::Send } else { IfNull::Omit };
        for (part, name) in self.plain.extract_if(.., |(_, name)| new_name(name).is_some()) {
            let column = part.map_or_else(|| Expr::column(name.clone()), |part| Expr::column_of(part, name.clone()));
            self.computed.push((name, column, if_null));
        }
        for (name, ..) in &mut self.computed {
            *name = new_name(name).unwrap_or(name).clone();
        }
    }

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
            let beneath = cells.get(name.as_str()).and_then(Cell::slot);
            let is_kept = *if_null == IfNull::Send || (*if_null == IfNull::Replace && beneath.is_some());
            cells.insert(name, if is_kept { Cell::Kept { item } } else { Cell::Optional { item, beneath } });
        }

        // Sharing the input's shape lets whatever reads this rule share its memos too.
        let shape = Shape::of(cells.keys().copied());
        let shape = if shape == *input { input.clone() } else { shape };
        let slots = cells.values().map(Cell::slot).collect();
        Layout { shape, cells: cells.into_values().collect(), slots }
    }
}

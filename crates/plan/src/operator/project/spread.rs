//! The select items whose columns or rows depend on the data.

use brooklet_core::data::{Batch, EventRef, RowError, RowRef, ShapeCache, Text, Value};
use brooklet_expr::{ChangedColumns, Context, Expr, extract_members, unnest_items};
use foldhash::fast::RandomState;
use indexmap::IndexMap;

use crate::operator::RowCost;
use crate::operator::results::{OutputLimit, copied_bytes, written_bytes};
use crate::operator::unnest::check_copies;

pub enum Spread {
    Changed(ChangedColumns),
    Extract(Expr),
    /// An element that is not an object goes in `column`. A select list has at most one of these.
    Unnest {
        array: Expr,
        column: Text,
    },
    /// Takes the place of `Unnest` where an earlier step has made a row of each element.
    Element {
        element: Expr,
        column: Text,
    },
}

pub struct Spreading {
    spreads: Vec<Spread>,
    keeps_results: bool,
    /// The row so far. A later column replaces an earlier one of its name.
    members: IndexMap<Text, Value, RandomState>,
    shapes: ShapeCache,
}

impl Spreading {
    pub fn new(spreads: Vec<Spread>, keeps_results: bool) -> Self {
        Self { spreads, keeps_results, members: IndexMap::default(), shapes: ShapeCache::default() }
    }

    /// Takes over the staged values, which go with `names`, and says how many rows it wrote.
    pub fn write<'a>(
        &mut self,
        names: impl Iterator<Item = &'a str>,
        event: EventRef<'_>,
        cx: &Context<'_>,
        room: u64,
        limit: OutputLimit,
        out: &mut Batch,
    ) -> Result<u64, RowError> {
        let Self { spreads, keeps_results, members, shapes } = self;
        members.clear();
        members.extend(names.map(Text::from).zip(out.staged().iter_mut().map(std::mem::take)));
        out.unstage();

        let mut add = |row: RowRef<'_>| members.extend(row.iter().map(|(name, value)| (name.into(), value.clone())));
        let mut unnested = None;
        let mut is_one_element = false;
        for spread in spreads {
            match spread {
                Spread::Changed(changed) => add(changed.eval(event, cx)?.view()),
                Spread::Extract(object) => extract_members(&object.value(event, cx)?)?.into_iter().for_each(&mut add),
                Spread::Unnest { array, column } => unnested = Some((array.value(event, cx)?, column.as_str())),
                Spread::Element { element, column } => {
                    unnested = Some((element.value(event, cx)?, column.as_str()));
                    is_one_element = true;
                }
            }
        }
        let Some((value, column)) = unnested else {
            members.values_mut().for_each(|value| out.stage(std::mem::take(value)));
            out.commit(shapes.get(members.keys().map(Text::as_str)), event.envelope);
            return Ok(1);
        };

        let items = if is_one_element { std::slice::from_ref(&value) } else { unnest_items(&value)? };
        let items = &items[..items.len().min(room.try_into().unwrap_or(usize::MAX))];
        check_copies(copied_bytes(members.values()).max(written_bytes(members.values())), items.len(), limit)?;
        for item in items {
            if !*keeps_results {
                out.begin_result();
            }
            let object = if let Value::Object(object) = item { Some(object.view()) } else { None };
            let own = object.into_iter().flat_map(RowRef::iter).chain(object.is_none().then_some((column, item)));
            let is_replaced = |name: &str| object.map_or(name == column, |object| object.get(name).is_some());
            let inherited = members.iter().map(|(name, value)| (name.as_str(), value));
            let row = inherited.filter(|(name, _)| !is_replaced(name)).chain(own);
            row.clone().for_each(|(_, value)| out.stage(value.clone()));
            out.commit(shapes.get(row.map(|(name, _)| name)), event.envelope);
        }
        Ok(items.len() as u64)
    }

    pub fn row_cost(&self) -> RowCost {
        let cost = |spread: &Spread| match spread {
            Spread::Changed(_) => RowCost::Small,
            Spread::Extract(object) => RowCost::of([object]),
            Spread::Unnest { .. } | Spread::Element { .. } => RowCost::Expanding,
        };
        self.spreads.iter().map(cost).max().unwrap_or(RowCost::Small)
    }

    pub fn changed_mut(&mut self) -> impl Iterator<Item = &mut ChangedColumns> {
        self.spreads
            .iter_mut()
            .filter_map(|spread| if let Spread::Changed(changed) = spread { Some(changed) } else { None })
    }

    pub fn changed(&self) -> impl Iterator<Item = &ChangedColumns> {
        self.spreads
            .iter()
            .filter_map(|spread| if let Spread::Changed(changed) = spread { Some(changed) } else { None })
    }

    pub fn is_stateful(&self) -> bool {
        self.spreads.iter().any(|spread| match spread {
            Spread::Changed(_) => true,
            Spread::Element { .. } => false,
            Spread::Extract(expr) | Spread::Unnest { array: expr, .. } => expr.is_stateful(),
        })
    }

    pub fn state_bytes(&self) -> usize {
        self.changed().map(ChangedColumns::state_bytes).sum()
    }
}

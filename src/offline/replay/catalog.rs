//! The streams and tables of a query over files, none of which is declared.

use std::collections::HashMap;
use std::sync::Arc;

use brooklet_core::data::{Key, Row, Text, Value, did_you_mean};
use brooklet_expr::Scripts;
use brooklet_plan::{Catalog, PlanError, Relation};
use brooklet_table::{Lookup, Matches};

#[derive(Default)]
pub struct Files {
    pub relations: Vec<Arc<Relation>>,
    pub tables: HashMap<Text, Arc<[Row]>>,
    pub scripts: Scripts,
}

impl Catalog for Files {
    fn scripts(&self) -> Scripts {
        self.scripts.clone()
    }

    fn relation(&self, name: &str) -> Option<Arc<Relation>> {
        self.relations.iter().find(|relation| relation.name == name).cloned()
    }

    fn names(&self) -> Vec<String> {
        self.relations.iter().map(|relation| relation.name.to_string()).collect()
    }

    fn lookup(&self, table: &str, columns: &[Text]) -> Result<Arc<dyn Lookup>, PlanError> {
        let rows = self
            .tables
            .get(table)
            .ok_or_else(|| PlanError::new(format!("`{table}` is read once, so it cannot be joined")))?;
        if let Some(first) = rows.first()
            && let Some(column) = columns.iter().find(|column| rows.iter().all(|row| row.get(column).is_none()))
        {
            let hint = did_you_mean(column, first.view().iter().map(|(name, _)| name));
            return Err(PlanError::new(format!("no row of `{table}` has the column `{column}`{hint}")));
        }
        let mut index = HashMap::<_, Vec<_>>::new();
        for (position, row) in rows.iter().enumerate() {
            let key: Option<Key> = columns.iter().map(|it| row.get(it).filter(|it| !it.is_null()).cloned()).collect();
            key.into_iter().for_each(|key| index.entry(key).or_default().push(position));
        }
        Ok(Arc::new(Indexed { rows: rows.clone(), width: columns.len(), index }))
    }
}

/// A file has no key, so every row with the values that are asked for matches.
struct Indexed {
    rows: Arc<[Row]>,
    width: usize,
    index: HashMap<Key, Vec<usize>>,
}

impl Lookup for Indexed {
    fn probe(&self, keys: &[Value], answer: &mut dyn FnMut(Matches<'_>)) {
        let keyless = (self.width == 0).then_some(&[][..]);
        for key in keys.chunks(self.width.max(1)).chain(keyless) {
            match self.index.get(key) {
                Some(found) => answer(Matches::Found(&Vec::from_iter(found.iter().map(|&at| self.rows[at].view())))),
                None => answer(Matches::Absent),
            }
        }
    }
}

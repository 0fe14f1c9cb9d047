//! A table's rows for a person who looks through them and changes one at a time.

mod edit;
mod page;

pub use edit::{add_row, delete_row, update_row};
pub use page::{PageQuery, PageRequest};

//! Why a cell is refused.

use brooklet_core::data::Text;

/// A cell whose value has been lost, or could be read in two ways.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CellError {
    #[error(
        "column `{column}`: {text} is a long number that a spreadsheet has shortened; format the column as text, \
         and enter its values again"
    )]
    Shortened { column: String, text: String },
    #[error(
        "column `{column}`: {text} looks like a spreadsheet's day number; format the column as dates, or set \
         {setting} to serial, or to verbatim if it is in epoch milliseconds"
    )]
    DayNumber { column: String, text: String, setting: String },
    #[error(
        "column `{column}`: {text:?} may be {} or {}, and the other rows do not tell; set {setting}",
        .readings[0],
        .readings[1]
    )]
    Ambiguous {
        column: String,
        text: String,
        readings: Box<[Text; 2]>,
        /// The property that would decide, and its values.
        setting: String,
    },
}

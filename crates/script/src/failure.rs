//! Why a script cannot be loaded, or a call of it fails.

use brooklet_core::data::Text;
use brooklet_core::memory::OutOfMemory;

use crate::instance::MEMORY_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{message}{}", .line.map(|line| format!(" (line {line})")).unwrap_or_default())]
    Thrown { message: String, line: Option<usize> },
    /// QuickJS throws null where it has no memory left for an error.
    #[error("it ran out of its {} MiB of memory, or threw null", MEMORY_BYTES >> 20)]
    Null,
    #[error("it ran out of its {} MiB of memory; look for an array, an object or a text that keeps growing", MEMORY_BYTES >> 20)]
    Memory,
    #[error(transparent)]
    Budget(#[from] OutOfMemory),
    #[error("it ran too long, and was stopped; look for a loop that does not end")]
    TooLong,
    #[error("it was stopped early, since many calls of it have run too long; mend the loop, and retry the rows")]
    CutShort,
    #[error("it ran too long within a built-in function, and was given up; give that function less to work on")]
    Abandoned,
    #[error("earlier calls of it are still stuck within a built-in function; mend the script")]
    Stuck,
    #[error("it defines no function `{0}`, and no `decodeUplink` as a LoRaWAN codec does")]
    NoFunction(Text),
    #[error("it defines no function `encodeDownlink`")]
    NoEncoder,
    #[error("its result is {0}")]
    Result(&'static str),
    #[error("the codec reports: {0}")]
    Reported(String),
    #[error("{0}")]
    Argument(String),
    #[error("it could not be run: {0}")]
    Engine(#[from] rquickjs::Error),
    #[error("no thread could be started for it: {0}")]
    Thread(std::io::Error),
    #[error("the interpreter panicked; please report it")]
    Panic,
}

impl Failure {
    /// The line of the script at which it failed.
    pub fn line(&self) -> Option<usize> {
        if let Self::Thrown { line, .. } = self { *line } else { None }
    }

    /// Whether the call used up what it was allowed.
    pub fn is_overrun(&self) -> bool {
        matches!(self, Self::TooLong | Self::Null | Self::Memory | Self::Budget(_))
    }
}

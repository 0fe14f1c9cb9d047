//! From the text of a schema to the types of its messages.

use std::cell::Cell;

use brooklet_core::data::{RowError, RowRef, did_you_mean};
use brooklet_core::settings::{Limits, SettingError};
use prost_reflect::prost::Message as _;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::Schemas;
pub use super::read::MessageReader;

/// The compiler follows imports by recursion.
const MAX_FILES: usize = 64;
/// It reads the values and names of options by recursion too.
const MAX_DEPTH: usize = 48;

pub struct Compiled(FileDescriptor);

#[derive(Clone, Debug)]
pub struct MessageType(MessageDescriptor);

struct Resolver {
    schemas: Schemas,
    opened: Cell<usize>,
}

impl FileResolver for Resolver {
    fn open_file(&self, path: &str) -> Result<File, protox::Error> {
        if self.opened.replace(self.opened.get() + 1) == MAX_FILES {
            return Err(protox::Error::new(format!("it imports more than {MAX_FILES} files")));
        }
        match schema_name(path).and_then(|name| self.schemas.get(name)) {
            Some(file) if depth(&file.content) > MAX_DEPTH => {
                Err(protox::Error::new(format!("{path} nests more than {MAX_DEPTH} deep")))
            }
            Some(file) => File::from_source(path, file.content.trim_start_matches('\u{feff}')),
            None => GoogleFileResolver::new().open_file(path),
        }
    }
}

/// A schema's name cannot hold the folders that its importers may write before it.
fn schema_name(path: &str) -> Option<&str> {
    path.rsplit('/').next()?.strip_suffix(".proto").filter(|_| !path.starts_with("google/protobuf/"))
}

/// The most open brackets and dots of one name at any place outside strings and comments.
fn depth(source: &str) -> usize {
    let mut rest = source.as_bytes();
    let mut open = 0usize;
    let mut dots = 0;
    let mut deepest = 0;
    let after = |text: &[u8], end: &[u8]| memchr::memmem::find(text, end).map_or(text.len(), |at| at + end.len());
    while let [next, tail @ ..] = rest {
        rest = tail;
        match (next, tail) {
            (b'/', [b'*', comment @ ..]) => rest = &comment[after(comment, b"*/")..],
            (b'/', [b'/', ..]) | (b'#', _) => rest = &tail[after(tail, b"\n")..],
            (b'"' | b'\'', _) => {
                while let [inner, tail @ ..] = rest {
                    rest = if *inner == b'\\' { tail.get(1..).unwrap_or_default() } else { tail };
                    if inner == next || *inner == b'\n' {
                        break;
                    }
                }
            }
            (b'{' | b'<' | b'[', _) => open += 1,
            (b'}' | b'>' | b']', _) => open = open.saturating_sub(1),
            (b'.', _) => dots += 1,
            (b'=' | b';' | b',' | b':', _) => dots = 0,
            _ => {}
        }
        deepest = deepest.max(open + dots);
    }
    deepest
}

impl Compiled {
    pub fn new(name: &str, schemas: &Schemas) -> Result<Self, SettingError> {
        let path = format!("{name}.proto");
        let mut compiler =
            protox::Compiler::with_file_resolver(Resolver { schemas: schemas.clone(), opened: Cell::new(0) });
        if let Err(error) = compiler.open_file(&path) {
            let remedy = if error.is_file_not_found() { "; store that first, as a schema of its own" } else { "" };
            // Only this form of the error has the line and column.
            return Err(SettingError::new(format!("the schema `{name}` does not compile: {error:?}{remedy}")));
        }
        let file = compiler.descriptor_pool().get_file_by_name(&path);
        file.map(Self).ok_or_else(|| SettingError::new(format!("the schema `{name}` cannot have that name")))
    }

    /// Its own name, and those of all that it imports.
    pub fn schemas(&self) -> Vec<String> {
        self.0.parent_pool().files().filter_map(|file| schema_name(file.name()).map(str::to_owned)).collect()
    }

    /// With or without the file's package.
    pub fn message(&self, name: &str) -> Result<MessageType, SettingError> {
        let names = [format!("{}.{name}", self.0.package_name()), name.to_owned()];
        let found = names.iter().find_map(|name| self.0.parent_pool().get_message_by_name(name));
        found.map(MessageType).ok_or_else(|| {
            let known: Vec<_> = self.0.messages().map(|message| message.name().to_owned()).collect();
            let hint = did_you_mean(name, known.iter().map(String::as_str));
            SettingError::new(format!("{} has no message `{name}`{hint}", self.0.name()))
        })
    }
}

impl MessageType {
    pub fn reader(&self, limits: &Limits) -> MessageReader {
        MessageReader::new(self.0.clone(), limits)
    }

    pub fn write(&self, row: RowRef<'_>, out: &mut Vec<u8>) -> Result<(), RowError> {
        let failed = |reason| RowError::new(format_args!("the row is not a `{}`: {reason}", self.0.name()));
        super::write::message(&self.0, row).map_err(failed)?.encode(out).map_err(RowError::new)
    }
}

/// Google's messages that only let a plain value be absent.
pub(super) fn is_wrapper(message: &MessageDescriptor) -> bool {
    message.parent_file_descriptor_proto().name() == "google/protobuf/wrappers.proto"
}

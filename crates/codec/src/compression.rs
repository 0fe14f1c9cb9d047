//! The compression methods of sources, sinks and functions.
//!
//! Invariant: decompressing into memory stops at a limit, however far the input would expand.

use std::io::{self, Read, Write};

use brooklet_core::data::RowError;
use brooklet_core::settings::{Props, SettingError};
use flate2::{read, write};

/// A zstd frame says how much memory its reader must set aside. 32 MiB covers levels up to 20.
const ZSTD_WINDOW_LOG: u32 = 25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Zlib,
    Gzip,
    Flate,
    Zstd,
}

impl Compression {
    const ALL: [Self; 4] = [Self::Zlib, Self::Gzip, Self::Flate, Self::Zstd];

    pub fn name(self) -> &'static str {
        match self {
            Self::Zlib => "zlib",
            Self::Gzip => "gzip",
            Self::Flate => "flate",
            Self::Zstd => "zstd",
        }
    }

    /// Its name in HTTP, which has none for bare deflate.
    pub fn content_coding(self) -> Option<&'static str> {
        match self {
            Self::Zlib => Some("deflate"),
            Self::Gzip | Self::Zstd => Some(self.name()),
            Self::Flate => None,
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|method| method.name().eq_ignore_ascii_case(name))
    }

    pub fn take(props: &mut Props, property: &'static str) -> Result<Option<Self>, SettingError> {
        let mut choices = Self::ALL.map(|method| (method.name(), Some(method))).to_vec();
        choices.push(("none", None));
        Ok(props.take_choice(property, &choices)?.flatten())
    }

    /// Appends to `out`.
    pub fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> Result<(), RowError> {
        self.write(plain, out).map_err(|error| RowError::new(format!("cannot compress with {}: {error}", self.name())))
    }

    fn write(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        fn fed<W: Write>(mut encoder: W, plain: &[u8]) -> io::Result<W> {
            encoder.write_all(plain).map(|()| encoder)
        }
        let level = flate2::Compression::default();
        match self {
            Self::Zlib => fed(write::ZlibEncoder::new(out, level), plain)?.try_finish(),
            Self::Gzip => fed(write::GzEncoder::new(out, level), plain)?.try_finish(),
            Self::Flate => fed(write::DeflateEncoder::new(out, level), plain)?.try_finish(),
            // Told the size, zstd sets up tables to suit it, which matters for small messages.
            Self::Zstd => out.write_all(&zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?),
        }
    }

    /// Appends at most `limit` bytes to `out`, or fails.
    pub fn decompress(self, packed: &[u8], limit: usize, out: &mut Vec<u8>) -> Result<(), RowError> {
        let name = self.name();
        match self.reader(packed).and_then(|reader| reader.take((limit as u64).saturating_add(1)).read_to_end(out)) {
            Ok(size) if size <= limit => Ok(()),
            Ok(_) => Err(RowError::new(format!(
                "the {name} data expands to more than {limit} bytes; send less at once, or raise limits.payload_bytes"
            ))),
            Err(error) => Err(RowError::new(format!("the data is not valid {name}: {error}"))),
        }
    }

    /// Reads on through gzip members and zstd frames that follow one another.
    pub fn reader<'a>(self, packed: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::Zlib => Box::new(read::ZlibDecoder::new(packed)),
            Self::Gzip => Box::new(read::MultiGzDecoder::new(packed)),
            Self::Flate => Box::new(read::DeflateDecoder::new(packed)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::new(packed)?;
                decoder.window_log_max(ZSTD_WINDOW_LOG)?;
                Box::new(decoder)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_comes_back_whole_or_not_at_all() {
        let plain = b"21.5,".repeat(2000);
        for method in Compression::ALL {
            let mut packed = Vec::new();
            let mut back = Vec::new();
            method.compress(&plain, &mut packed).unwrap();
            assert!(packed.len() < 200, "{method:?}");
            method.decompress(&packed, plain.len(), &mut back).unwrap();
            assert_eq!(back, plain);

            let failure = |packed, limit| method.decompress(packed, limit, &mut Vec::new()).unwrap_err().to_string();
            assert!(failure(&packed, plain.len() - 1).contains("limits.payload_bytes"), "{method:?}");
            assert!(failure(&packed[..packed.len() / 2], usize::MAX).contains("not valid"), "{method:?}");
        }
    }
}

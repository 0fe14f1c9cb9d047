//! Turns the bytes of a file into text. No other module knows an encoding.
//!
//! Invariant: a file has one encoding. Its byte order mark or a setting names it, or else it is
//! UTF-8. Where the bytes are not Unicode, chardetng is asked once, and [`Guess`] tells the user.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::{Arc, OnceLock};

use brooklet_core::settings::{Props, SettingError};
use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::SettingStyle;

/// How much is read at once, and so about how much the encoding is judged by.
const SAMPLE_BYTES: usize = 64 << 10;

pub type Reader = Box<dyn Read + Send>;

pub fn take_encoding(props: &mut Props) -> Result<Option<&'static Encoding>, SettingError> {
    let named = |label: String| {
        let unknown = || format!("`encoding` must be a name such as utf-8, windows-1251 or gbk, not {label:?}");
        Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| SettingError::about("encoding", unknown()))
    };
    props.take("encoding")?.map(named).transpose()
}

/// A file that is not the Unicode that it must be.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("it is not valid {}; save it as UTF-8", .expected.name())]
pub struct NotUnicode {
    /// UTF-8, or what its byte order mark names.
    expected: &'static Encoding,
}

/// Decodes a file that must be Unicode. Rules and settings must, since nobody would notice a wrong
/// guess in a topic or a password.
pub fn decode_unicode(bytes: &[u8]) -> Result<Cow<'_, str>, NotUnicode> {
    let (text, encoding, has_errors) = UTF_8.decode(bytes);
    if has_errors || text.contains('\0') {
        return Err(NotUnicode { expected: encoding });
    }
    Ok(text)
}

/// The encoding that was guessed for a file, once its reader has had to guess.
#[derive(Clone, Debug, Default)]
pub struct Guess {
    encoding: Arc<OnceLock<&'static Encoding>>,
    /// How the user can name the right encoding. `None` where there is no setting for it.
    style: Option<SettingStyle>,
}

impl Guess {
    pub fn new(style: Option<SettingStyle>) -> Self {
        Self { encoding: Arc::default(), style }
    }

    /// The name of the setting that takes the place of a guess.
    pub fn setting(&self) -> String {
        self.style.unwrap_or_default().spell("encoding")
    }

    pub fn warning(&self) -> Option<String> {
        let name = self.encoding.get()?.name();
        let remedy = match self.style {
            Some(_) => format!("set {}", self.setting()),
            None => "save it as UTF-8".to_owned(),
        };
        Some(format!("it is not Unicode, and is read as {name}; if letters come out wrong, {remedy}"))
    }
}

/// Reads `raw` as UTF-8, without a byte order mark. UTF-8 itself passes through unchecked, so that
/// a damaged line can fail alone.
pub fn decode(raw: Reader, declared: Option<&'static Encoding>, guess: &Guess) -> io::Result<Reader> {
    let mut raw = BufReader::with_capacity(SAMPLE_BYTES, raw);
    let (marked, mark_bytes) = Encoding::for_bom(raw.fill_buf()?).unzip();
    raw.consume(mark_bytes.unwrap_or(0));
    Ok(match marked.or(declared) {
        Some(encoding) => transcode(Box::new(raw), encoding),
        None => Box::new(Unmarked { raw: Box::new(raw), sample: Vec::new(), text: None, guess: guess.clone() }),
    })
}

fn transcode(raw: Reader, encoding: &'static Encoding) -> Reader {
    if encoding == UTF_8 {
        return raw;
    }
    Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(raw))
}

/// A file that names no encoding. ASCII is the same in all of them, so the choice waits for the first
/// line that has other bytes. That serves a pipe and a growing file as well as a finished one.
struct Unmarked {
    raw: Box<dyn BufRead + Send>,
    /// The bytes from the start of that line on.
    sample: Vec<u8>,
    /// The rest of the file, once its encoding is chosen.
    text: Option<Reader>,
    guess: Guess,
}

impl Unmarked {
    /// Reads to the end of a line, so that a character is not judged by its first half.
    fn fill_sample(&mut self) -> io::Result<()> {
        while self.sample.len() < SAMPLE_BYTES && !(self.sample.ends_with(b"\n") && self.sample.len() > 2) {
            let has_character = self.sample.iter().skip_while(|byte| byte.is_ascii()).count() >= char::MAX_LEN_UTF8;
            let has_line = self.sample.ends_with(b"\n");
            let bytes = match self.raw.fill_buf() {
                Ok([]) => break,
                Ok(bytes) => bytes,
                // The next read meets the error again, after what has come so far.
                Err(_) if has_character && !has_line => break,
                Err(error) => return Err(error),
            };
            let count = bytes.len();
            self.sample.extend_from_slice(bytes);
            self.raw.consume(count);
        }
        Ok(())
    }

    fn choose_encoding(&self) -> &'static Encoding {
        if is_unicode(&self.sample) {
            return UTF_8;
        }
        let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        detector.feed(&self.sample, false);
        self.guess.encoding.get_or_init(|| detector.guess(None, Utf8Detection::Deny))
    }
}

/// A stray byte does not make a file of UTF-8 something else.
fn is_unicode(sample: &[u8]) -> bool {
    let sound = sample.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter(|it| !it.is_ascii()).count();
    let broken = sample.utf8_chunks().filter(|chunk| !chunk.invalid().is_empty()).count();
    sound >= broken
}

impl Read for Unmarked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if let Some(text) = &mut self.text {
            return text.read(out);
        }
        if self.sample.is_empty() {
            let bytes = self.raw.fill_buf()?;
            // Nearly every file is all ASCII, which the standard library confirms several times as fast.
            let ascii = if bytes.is_ascii() { bytes } else { &bytes[..Encoding::ascii_valid_up_to(bytes)] };
            let is_all_ascii = ascii.len() == bytes.len();
            let line_start = memchr::memrchr2(b'\n', b'\r', ascii).map_or(0, |end| end + 1);
            if is_all_ascii || line_start > 0 {
                let count = out.len().min(if is_all_ascii { ascii.len() } else { line_start });
                return self.raw.read(&mut out[..count]);
            }
        }
        self.fill_sample()?;
        let encoding = self.choose_encoding();
        let sample = Cursor::new(std::mem::take(&mut self.sample));
        let rest = std::mem::replace(&mut self.raw, Box::new(io::empty()));
        self.text.insert(transcode(Box::new(sample.chain(rest)), encoding)).read(out)
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{GBK, SHIFT_JIS, WINDOWS_1250, WINDOWS_1251, WINDOWS_1252, WINDOWS_1254};

    use super::*;

    /// The text, and the name of the encoding if that was guessed.
    fn read(bytes: &[u8], declared: Option<&'static Encoding>) -> (String, Option<&'static str>) {
        let guess = Guess::default();
        let mut text = Vec::new();
        decode(Box::new(Cursor::new(bytes.to_vec())), declared, &guess).unwrap().read_to_end(&mut text).unwrap();
        (String::from_utf8_lossy(&text).into_owned(), guess.encoding.get().map(|encoding| encoding.name()))
    }

    #[test]
    fn a_legacy_file_is_read_in_one_encoding_which_is_named() {
        let plain_rows = "0,plain\n".repeat(20_000);
        for (encoding, names) in [
            (WINDOWS_1250, "1,Łódź\n2,Wrocław\n3,Gdańsk\n"),
            (WINDOWS_1251, "1,Насос\n2,Котельная\n"),
            (WINDOWS_1252, "1,Kühlraum\n2,Café"),
            (WINDOWS_1254, "1,Eskişehir\n2,Diyarbakır\n3,Muğla\n"),
            (GBK, "1,一号车间的温度传感器\n2,北京市朝阳区冷藏仓库\n"),
            (SHIFT_JIS, "1,テスト\n2,温度センサー\n"),
        ] {
            for text in [format!("id,name\n{names}"), format!("id,name\n{plain_rows}{names}")] {
                let bytes = encoding.encode(&text).0;
                assert!(read(&bytes, None) == (text.clone(), Some(encoding.name())), "{names}");
                assert!(read(&bytes, Some(encoding)) == (text.clone(), None), "{names}");
                assert!(read(text.as_bytes(), None) == (text, None), "{names}");
            }
        }
    }

    #[test]
    fn a_byte_order_mark_outranks_the_setting() {
        let utf16: Vec<u8> = "\u{feff}Łódź".encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["\u{feff}Łódź".as_bytes(), &utf16] {
            assert_eq!(read(bytes, Some(GBK)), ("Łódź".to_owned(), None));
            assert_eq!(decode_unicode(bytes).unwrap(), "Łódź");
        }
    }

    #[test]
    fn a_stray_byte_leaves_utf8_as_it_is() {
        let bytes = [&b"a\xff\n"[..], "Köln\n".as_bytes()].concat();
        assert_eq!(read(&bytes, None), ("a\u{fffd}\nKöln\n".to_owned(), None));
        assert_eq!(decode_unicode(&bytes).unwrap_err().to_string(), "it is not valid UTF-8; save it as UTF-8");
    }
}

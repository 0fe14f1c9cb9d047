//! The parts of a URL, and how text is written so that it stays within one.

use percent_encoding::percent_encode_byte;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UrlPart {
    /// The scheme, host and port. Text that starts here may be any amount of the URL.
    Server,
    Login,
    Path,
    /// Where the name of a parameter starts. Text here may be whole parameters.
    Query,
    QueryValue,
    Fragment,
}

impl UrlPart {
    /// The characters that would end this part, or be read as another character in it.
    pub fn delimiters(self) -> &'static [char] {
        match self {
            Self::Server | Self::Fragment => &[],
            Self::Login => &['/', '?', '#', '@'],
            Self::Path => &['?', '#'],
            Self::Query => &['#'],
            Self::QueryValue => &['&', ';', '+', '#'],
        }
    }

    /// An escape such as `%2F` is kept, since keys are often handed out with theirs.
    pub fn escape(self, text: &str) -> String {
        if self == Self::Server {
            return text.to_owned();
        }
        let bytes = text.as_bytes();
        let mut escaped = String::with_capacity(text.len());
        for (at, &byte) in bytes.iter().enumerate() {
            let is_plain = match byte {
                b'%' => bytes.get(at + 1..at + 3).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
                b'"' | b'<' | b'>' | b'\\' | b'`' | b'{' | b'}' => false,
                _ => byte.is_ascii_graphic() && !self.delimiters().contains(&char::from(byte)),
            };
            if is_plain {
                escaped.push(char::from(byte));
            } else {
                escaped += percent_encode_byte(byte);
            }
        }
        escaped
    }
}

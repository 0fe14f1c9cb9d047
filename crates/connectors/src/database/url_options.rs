//! The options after the `?` of a database's URL.
//!
//! Invariant: each option is honoured, is known to change no result, or is refused.

use brooklet_core::settings::{Props, SettingError, Subject};

/// The options that no code has taken yet, in the order in which they were written.
pub(super) struct UrlOptions(Vec<(String, String)>);

/// Says nothing of the URL itself, which may hold a password.
pub(super) fn wrong_url() -> SettingError {
    let remedy = "write it as scheme://user:password@host:port/database, with %-escapes in the password";
    SettingError::about("dburl", format!("the database's URL or an option in it is wrong; {remedy}"))
}

pub(super) fn refuse(props: &mut Props, name: &str, why: &str) {
    props.note_refusal(Subject::UrlOption(name.to_owned()), format!("`{name}` in the URL cannot be honoured: {why}"));
}

impl UrlOptions {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().filter(|(_, value)| !value.is_empty()).collect())
    }

    /// The last value under any of `names`, which are spellings of one option.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        let is_named = |name: &str| names.iter().any(|known| known.eq_ignore_ascii_case(name));
        self.take_all(is_named).pop().map(|(_, value)| value)
    }

    /// The name and value of each option whose name `is_wanted`.
    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        self.0.extract_if(.., |(name, _)| is_wanted(name)).collect()
    }

    /// Takes the option if it has one of `values`. With any other value it is left to be refused.
    pub fn accept(&mut self, name: &str, values: &[&str]) -> bool {
        let is_accepted = |(written, value): &mut (String, String)| {
            written.eq_ignore_ascii_case(name) && values.iter().any(|known| known.eq_ignore_ascii_case(value))
        };
        self.0.extract_if(.., is_accepted).count() > 0
    }

    /// Takes options that would change no result, with a warning that says `why` they have no effect.
    pub fn disregard(&mut self, names: &[&str], why: &str, props: &mut Props) {
        for name in names {
            if self.take(&[name]).is_some() {
                props.warn_about("dburl", format!("`{name}` in the URL has no effect: {why}"));
            }
        }
    }

    pub fn refuse_rest(self, remedy: &str, props: &mut Props) -> Result<(), SettingError> {
        for (name, _) in self.0 {
            // Anything else may be the tail of a password whose `?` was not escaped.
            if !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
                return Err(wrong_url());
            }
            refuse(props, &name, &format!("the option, or its value, is not supported; {remedy}"));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use brooklet_connector::file::FileRoots;
    use jiff::tz::TimeZone;

    use super::*;
    use crate::database::{Mode, database_at};

    fn refused(url: &str) -> Vec<Subject> {
        let folder = tempfile::tempdir().unwrap();
        let mut props = Props::default();
        database_at(url, &mut props, &FileRoots::new(folder.path(), []), &TimeZone::UTC, Mode::Write).unwrap();
        props.review().refusals.into_iter().map(|refusal| refusal.subject).collect()
    }

    #[test]
    fn an_option_is_honoured_or_refused() {
        for url in [
            "postgres://u@h/d?sslmode=disable&search_path=a,b&TimeZone=UTC&connect_timeout=5&options=-c%20a%3Db",
            "mysql://u@h/d?parseTime=true&charset=utf8mb4,utf8&loc=UTC&tls=preferred&timeout=5s&sql_mode='ANSI'",
            "sqlite:a.db?cache=shared&_busy_timeout=100&_pragma=journal_mode(WAL)&mode=rw",
        ] {
            assert_eq!(refused(url), [], "{url}");
        }
        for (url, option) in [
            ("postgres://u@h/d?serch_path=a", "serch_path"),
            ("postgres://u@h/d?channel_binding=require", "channel_binding"),
            ("postgres://u@h/d?client_encoding=LATIN1", "client_encoding"),
            ("mysql://u@h/d?loc=Local", "loc"),
            ("mysql://u@h/d?charset=latin1", "charset"),
            ("mysql://u@h/d?tls=custom", "tls"),
            ("sqlite:a.db?mode=ro", "mode"),
            ("sqlite:a.db?_pragma=temp_store_directory('/')", "_pragma"),
        ] {
            assert_eq!(refused(url), [Subject::UrlOption(option.to_owned())], "{url}");
        }
    }
}

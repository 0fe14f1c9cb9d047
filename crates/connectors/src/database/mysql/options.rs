//! A MySQL URL, checked. Its options are those of the database's own client, and of eKuiper's driver.

use brooklet_core::settings::{Props, SettingError};
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;

use crate::database::tls::DatabaseTls;
use crate::database::url_options::{UrlOptions, refuse, wrong_url};

/// The session's variables that may stand in the URL by their own names.
const SETTINGS: [&str; 3] = ["sql_mode", "transaction_isolation", "tx_isolation"];

/// These only tune another driver, or ask for what is done anyway.
const HARMLESS: [&str; 8] = [
    "parseTime",
    "interpolateParams",
    "multiStatements",
    "maxAllowedPacket",
    "checkConnLiveness",
    "clientFoundRows",
    "allowPublicKeyRetrieval",
    "statement-cache-capacity",
];

/// Where a server is, and how to log in to it.
pub struct Options {
    pub login: MySqlConnectOptions,
    /// The names and values of the variables that each session is given. A name is one of [`SETTINGS`].
    pub settings: Vec<(String, String)>,
}

impl Options {
    /// `place` is the URL between its scheme and its options.
    pub fn take(place: &str, mut options: UrlOptions, props: &mut Props) -> Result<Self, SettingError> {
        let login: MySqlConnectOptions = format!("mysql:{place}").parse().map_err(|_| wrong_url())?;
        // The host is replaced by one of its addresses for each connection.
        let host = login.get_host().trim_matches(['[', ']']).to_owned();
        let mut login = login
            .tls_sni_servername(&options.take(&["tls-sni-servername"]).unwrap_or(host))
            .timezone(take_zone(&mut options, props))
            .enable_cleartext_plugin(options.accept("allowCleartextPasswords", &["true", "1"]))
            .pipes_as_concat(false)
            .statement_cache_capacity(32)
            .disable_statement_logging();
        if let Some(path) = options.take(&["socket"]) {
            login = login.socket(path);
        }
        if let Some(charset) = take_utf8(&mut options, "charset", props) {
            login = login.charset(&charset);
        }
        if let Some(collation) = take_utf8(&mut options, "collation", props) {
            login = login.charset(collation.split('_').next().unwrap_or_default()).collation(&collation);
        }
        let login = DatabaseTls::take(&mut options, props)?.for_mysql(login)?;
        let settings = options.take_all(|name| SETTINGS.contains(&name));
        let settings = settings.into_iter().map(|(name, value)| (name, unquoted(&value))).collect();
        options.take(&HARMLESS);
        options.accept("allowCleartextPasswords", &["false", "0"]);
        options.accept("allowNativePasswords", &["true", "1"]);
        options.accept("autocommit", &["true", "1"]);
        options.disregard(&["timeout", "readTimeout", "writeTimeout"], "Brooklet has time limits of its own", props);
        options.refuse_rest("remove it", props)?;
        Ok(Self { login, settings })
    }
}

/// eKuiper's driver needs a variable's text in quotes.
fn unquoted(value: &str) -> String {
    value.trim_matches(['\'', '"']).to_owned()
}

/// `None` leaves the session in the server's zone.
fn take_zone(options: &mut UrlOptions, props: &mut Props) -> Option<String> {
    let is_utc = options.accept("loc", &["UTC"]);
    if options.take(&["loc"]).is_some() {
        refuse(props, "loc", "times without a zone are in the session's; remove it, or set `time_zone` instead");
    }
    // A `+` that is not escaped reads as a space.
    let named = options.take(&["time_zone", "time-zone", "timezone"]).map(|zone| unquoted(&zone).replace(' ', "+"));
    // A server knows zones by name only once its tables of them are loaded.
    let by_offset = |zone: String| if zone.eq_ignore_ascii_case("UTC") { "+00:00".to_owned() } else { zone };
    named.or(is_utc.then(|| "UTC".to_owned())).map(by_offset)
}

/// The first choice in a character set's or a collation's option. Rows' text is UTF-8, which any other would garble.
fn take_utf8(options: &mut UrlOptions, name: &str, props: &mut Props) -> Option<String> {
    let first = options.take(&[name])?.split(',').next()?.to_ascii_lowercase();
    if !first.starts_with("utf8") {
        refuse(props, name, "text crosses as UTF-8, and the server converts it for each column; remove it");
        return None;
    }
    Some(first)
}

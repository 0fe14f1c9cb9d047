//! A PostgreSQL URL, checked.

use brooklet_connector::Tls;
use brooklet_core::settings::{Props, SettingError};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use url::Url;

use crate::database::tls::{DatabaseTls, TlsMode};
use crate::database::url_options::{UrlOptions, wrong_url};

const USUAL_PORT: u16 = 5432;
const USUAL_SOCKET_FOLDER: &str = "/var/run/postgresql";

/// The server's settings that may stand in the URL by their own names, as eKuiper's driver allows.
const SETTINGS: [&str; 8] = [
    "search_path",
    "timezone",
    "role",
    "statement_timeout",
    "lock_timeout",
    "idle_in_transaction_session_timeout",
    "synchronous_commit",
    "work_mem",
];

/// Where a server is, and how to log in to it.
pub struct Options {
    /// A name, an address, or the folder of a Unix socket.
    pub host: String,
    /// Dialled in place of `host`, which the certificate must still name.
    pub address: Option<String>,
    pub port: u16,
    pub tls_mode: TlsMode,
    pub tls: Tls,
    pub login: Config,
    /// The names and values of the settings that each transaction is given.
    pub settings: Vec<(String, String)>,
}

impl Options {
    /// `place` is the URL between its scheme and its options.
    pub fn take(place: &str, mut options: UrlOptions, props: &mut Props) -> Result<Self, SettingError> {
        let url = Url::parse(&format!("postgres:{place}")).map_err(|_| wrong_url())?;
        let mut part = |option: &str, in_place: Option<&str>| {
            let decoded = in_place.map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
            options.take(&[option]).or(decoded).filter(|text| !text.is_empty())
        };
        let mut login = Config::new();
        // The session starts TLS itself, with the kit.
        login.ssl_mode(SslMode::Disable);
        if let Some(user) = part("user", Some(url.username())) {
            login.user(user);
        }
        if let Some(password) = part("password", url.password()) {
            login.password(password);
        }
        if let Some(database) = part("dbname", Some(url.path().trim_start_matches('/'))) {
            login.dbname(database);
        }
        let host = part("host", url.host_str().map(|host| host.trim_matches(['[', ']'])));
        let port = options.take(&["port"]).map(|port| port.parse().map_err(|_| wrong_url())).transpose()?;
        let address = options.take(&["hostaddr"]);
        let application = options.take(&["application_name", "fallback_application_name"]);
        login.application_name(application.as_deref().unwrap_or("brooklet"));
        if let Some(command_line) = options.take(&["options"]) {
            login.options(command_line);
        }
        let tls = DatabaseTls::take(&mut options, props)?;
        let settings = take_settings(&mut options);
        take_harmless(&mut options, props);
        options.refuse_rest("remove it, or give a setting of the server as `options=-c%20name%3Dvalue`", props)?;
        Ok(Self {
            host: host.or_else(|| address.clone()).unwrap_or_else(|| USUAL_SOCKET_FOLDER.to_owned()),
            address,
            port: port.or(url.port()).unwrap_or(USUAL_PORT),
            tls_mode: tls.mode,
            tls: tls.checks(),
            login,
            settings,
        })
    }
}

fn take_settings(options: &mut UrlOptions) -> Vec<(String, String)> {
    // A name with a dot belongs to an extension or an application.
    let is_setting = |name: &str| {
        SETTINGS.contains(&name.to_ascii_lowercase().as_str()) || name.contains('.') || name.starts_with("options[")
    };
    let bare = |name: &str| name.trim_start_matches("options[").trim_end_matches(']').to_owned();
    options.take_all(is_setting).into_iter().map(|(name, value)| (bare(&name), value)).collect()
}

/// Takes the options that ask for what is done anyway, or that tune another driver.
fn take_harmless(options: &mut UrlOptions, props: &mut Props) {
    options.accept("client_encoding", &["utf8", "utf-8"]);
    options.accept("datestyle", &["iso", "iso, mdy", "iso,mdy"]);
    options.accept("channel_binding", &["disable", "prefer"]);
    options.accept("gssencmode", &["disable", "prefer"]);
    options.accept("target_session_attrs", &["any"]);
    options.accept("sslsni", &["1"]);
    options.take(&["statement-cache-capacity", "binary_parameters", "disable_prepared_binary_result", "pgbouncer"]);
    let of_time = ["connect_timeout", "keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"];
    options.disregard(&of_time, "Brooklet has time limits of its own", props);
}

//! TLS for MySQL and PostgreSQL, from the options of the URL and the common TLS properties.
//!
//! Invariant: an authority that is given is checked, and a connection that has a certificate never
//! falls back to plain text. Left to itself the driver does neither, unless the URL also names a mode.

use brooklet_core::settings::{Props, SettingError};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use brooklet_connector::tls::{Tls, TlsParts};

const AUTHORITY_OPTIONS: [&str; 4] = ["sslrootcert", "ssl-root-cert", "ssl-ca", "sslca"];
const CERTIFICATE_OPTIONS: [&str; 2] = ["sslcert", "ssl-cert"];

/// The modes that both databases have, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disabled,
    Preferred,
    Required,
    VerifyAuthority,
    VerifyName,
}

pub(super) struct DatabaseTls {
    props: TlsParts,
    /// The path that the URL gives for the authority.
    authority: Option<String>,
    has_certificate: bool,
}

impl DatabaseTls {
    /// `query` is the part of the URL after its `?`.
    pub fn take(query: &str, props: &mut Props) -> Result<Self, SettingError> {
        let option = |names: &[&str]| {
            let mut options = form_urlencoded::parse(query.as_bytes());
            options.find(|(name, value)| names.contains(&&**name) && !value.is_empty()).map(|it| it.1.into_owned())
        };
        Ok(Self {
            props: Tls::take(props)?.parts()?,
            authority: option(&AUTHORITY_OPTIONS),
            has_certificate: option(&CERTIFICATE_OPTIONS).is_some(),
        })
    }

    /// The mode to use, where the URL asks for `written`.
    fn mode(&self, written: Mode) -> Result<Mode, SettingError> {
        let has_authority = self.authority.is_some() || self.props.roots.is_some();
        let has_identity = self.has_certificate || self.props.identity.is_some();
        match written {
            Mode::Disabled if has_authority || has_identity => Err(SettingError::about(
                "dburl",
                "the database's URL switches TLS off, but a certificate is given; remove one of the two",
            )),
            Mode::Disabled => Ok(written),
            _ if self.props.skips_verification => Ok(written.max(Mode::Required)),
            // The driver also trusts the system's authorities, so only the name tells this server from any other.
            Mode::Preferred if has_authority => Ok(Mode::VerifyName),
            // The databases' own clients read it so.
            Mode::Required if has_authority => Ok(Mode::VerifyAuthority),
            Mode::Preferred if has_identity => Ok(Mode::Required),
            _ => Ok(written),
        }
    }

    pub fn for_postgres(self, mut options: PgConnectOptions) -> Result<PgConnectOptions, SettingError> {
        let written = match options.get_ssl_mode() {
            PgSslMode::Disable => Mode::Disabled,
            PgSslMode::Allow | PgSslMode::Prefer => Mode::Preferred,
            PgSslMode::Require => Mode::Required,
            PgSslMode::VerifyCa => Mode::VerifyAuthority,
            PgSslMode::VerifyFull => Mode::VerifyName,
        };
        options = match self.mode(written)? {
            Mode::Disabled | Mode::Preferred => options,
            Mode::Required => options.ssl_mode(PgSslMode::Require),
            Mode::VerifyAuthority => options.ssl_mode(PgSslMode::VerifyCa),
            Mode::VerifyName => options.ssl_mode(PgSslMode::VerifyFull),
        };
        // The driver knows only some of the option's spellings.
        if let Some(path) = self.authority {
            options = options.ssl_root_cert(path);
        }
        if let Some(roots) = self.props.roots {
            options = options.ssl_root_cert_from_pem(roots);
        }
        if let Some((certificate, key)) = self.props.identity {
            options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
        }
        Ok(options)
    }

    pub fn for_mysql(self, mut options: MySqlConnectOptions) -> Result<MySqlConnectOptions, SettingError> {
        let written = match options.get_ssl_mode() {
            MySqlSslMode::Disabled => Mode::Disabled,
            MySqlSslMode::Preferred => Mode::Preferred,
            MySqlSslMode::Required => Mode::Required,
            MySqlSslMode::VerifyCa => Mode::VerifyAuthority,
            MySqlSslMode::VerifyIdentity => Mode::VerifyName,
        };
        options = match self.mode(written)? {
            Mode::Disabled | Mode::Preferred => options,
            Mode::Required => options.ssl_mode(MySqlSslMode::Required),
            Mode::VerifyAuthority => options.ssl_mode(MySqlSslMode::VerifyCa),
            Mode::VerifyName => options.ssl_mode(MySqlSslMode::VerifyIdentity),
        };
        if let Some(path) = self.authority {
            options = options.ssl_ca(path);
        }
        if let Some(roots) = self.props.roots {
            options = options.ssl_ca_from_pem(roots);
        }
        if let Some((certificate, key)) = self.props.identity {
            options = options.ssl_client_cert_from_pem(certificate).ssl_client_key_from_pem(key);
        }
        Ok(options)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde_json::{Value as Json, json};

    use super::*;

    /// The modes that PostgreSQL's and MySQL's drivers are left with.
    fn modes(postgres: &str, mysql: &str, props: &Json) -> Result<String, SettingError> {
        let take = |query| DatabaseTls::take(query, &mut Props::new(props.as_object().unwrap()));
        let postgres = take(postgres)?.for_postgres(format!("postgres://u@h/d?{postgres}").parse().unwrap())?;
        let mysql = take(mysql)?.for_mysql(format!("mysql://u@h/d?{mysql}").parse().unwrap())?;
        Ok(format!("{:?} {:?}", postgres.get_ssl_mode(), mysql.get_ssl_mode()))
    }

    #[test]
    fn a_given_authority_is_checked() {
        let certificate = rcgen::generate_simple_self_signed(["h".to_owned()]).unwrap().cert.pem();
        let trust = json!({"rootCARaw": BASE64_STANDARD.encode(certificate)});
        for (postgres, mysql, props, expected) in [
            ("", "", json!({}), "Prefer Preferred"),
            ("sslrootcert=ca.pem", "ssl-ca=ca.pem", json!({}), "VerifyFull VerifyIdentity"),
            ("sslmode=require&sslrootcert=a", "ssl-mode=required&ssl-ca=a", json!({}), "VerifyCa VerifyCa"),
            ("sslcert=a&sslkey=b", "ssl-cert=a&ssl-key=b", json!({}), "Require Required"),
            ("", "", trust.clone(), "VerifyFull VerifyIdentity"),
            ("", "", json!({"insecureSkipVerify": true}), "Require Required"),
        ] {
            assert_eq!(modes(postgres, mysql, &props).unwrap(), expected, "{postgres} {props}");
        }
        assert!(modes("sslmode=disable", "", &trust).unwrap_err().to_string().contains("switches TLS off"));
        assert!(
            modes("", "", &json!({"tlsMinVersion": "tls1.3"})).unwrap_err().to_string().contains("cannot be enforced")
        );
    }
}

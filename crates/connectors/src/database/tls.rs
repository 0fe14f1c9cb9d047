//! TLS for MySQL and PostgreSQL, from the options of the URL and the common TLS properties.
//!
//! Invariant: an authority that is given is checked, and a connection that has a certificate never
//! falls back to plain text.

use brooklet_connector::Tls;
use brooklet_core::settings::{Props, SettingError};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use super::url_options::{UrlOptions, wrong_url};

/// The options that name a file, each with the property that means the same and that property's inline form.
const FILE_OPTIONS: [(&[&str], &str, &str); 3] = [
    (&["sslrootcert", "ssl-root-cert", "ssl-ca", "sslca"], "rootCaPath", "rootCARaw"),
    (&["sslcert", "ssl-cert"], "certificationPath", "certificationRaw"),
    (&["sslkey", "ssl-key"], "privateKeyPath", "privateKeyRaw"),
];

/// The modes that both databases have, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TlsMode {
    Disabled,
    Preferred,
    Required,
    VerifyAuthority,
    VerifyName,
}

/// Whether a connection uses TLS, and with which certificates.
pub(super) struct DatabaseTls {
    pub mode: TlsMode,
    tls: Tls,
}

impl TlsMode {
    /// By the words of either database.
    fn take(options: &mut UrlOptions) -> Result<Self, SettingError> {
        let Some(word) = options.take(&["sslmode", "ssl-mode"]) else { return Ok(Self::take_go_option(options)) };
        match word.to_ascii_lowercase().replace('_', "-").as_str() {
            "disable" | "disabled" => Ok(Self::Disabled),
            "allow" | "prefer" | "preferred" => Ok(Self::Preferred),
            "require" | "required" => Ok(Self::Required),
            "verify-ca" => Ok(Self::VerifyAuthority),
            "verify-full" | "verify-identity" => Ok(Self::VerifyName),
            _ => Err(wrong_url()),
        }
    }

    /// By `tls`, the option of eKuiper's MySQL driver.
    fn take_go_option(options: &mut UrlOptions) -> Self {
        let words = [
            ("true", Self::VerifyName),
            ("skip-verify", Self::Required),
            ("preferred", Self::Preferred),
            ("false", Self::Disabled),
        ];
        words.into_iter().find(|(word, _)| options.accept("tls", &[word])).map_or(Self::Preferred, |(_, mode)| mode)
    }
}

impl DatabaseTls {
    pub fn take(options: &mut UrlOptions, props: &mut Props) -> Result<Self, SettingError> {
        let written = TlsMode::take(options)?;
        for (names, property, inline) in FILE_OPTIONS {
            let is_set = props.peek(property).or(props.peek(inline)).is_some();
            if let Some(path) = options.take(names).filter(|_| !is_set) {
                props.set(property, path.into());
            }
        }
        let has_authority = props.peek("rootCaPath").or(props.peek("rootCARaw")).is_some();
        let skips_verification = props.take_or("insecureSkipVerify", false)?;
        let tls = Tls::take(props)?;
        let mode = match written {
            TlsMode::Disabled if tls.is_required() => {
                let message = "the database's URL switches TLS off, but a certificate is given; remove one of the two";
                return Err(SettingError::about("dburl", message));
            }
            TlsMode::Disabled => written,
            _ if skips_verification => written.max(TlsMode::Required),
            TlsMode::Preferred if has_authority => TlsMode::VerifyName,
            // The databases' own clients read it so.
            TlsMode::Required if has_authority => TlsMode::VerifyAuthority,
            TlsMode::Preferred if tls.is_required() => TlsMode::Required,
            _ => written,
        };
        Ok(Self { mode, tls })
    }

    /// What the kit is to check of a server in this mode.
    pub fn checks(self) -> Tls {
        match self.mode {
            TlsMode::VerifyName => self.tls,
            TlsMode::VerifyAuthority => self.tls.ignoring_name(),
            TlsMode::Disabled | TlsMode::Preferred | TlsMode::Required => self.tls.accepting_any(),
        }
    }

    /// MySQL's driver sets TLS up by itself.
    pub fn for_mysql(self, options: MySqlConnectOptions) -> Result<MySqlConnectOptions, SettingError> {
        let mut options = options.ssl_mode(match self.mode {
            TlsMode::Disabled => MySqlSslMode::Disabled,
            TlsMode::Preferred => MySqlSslMode::Preferred,
            TlsMode::Required => MySqlSslMode::Required,
            TlsMode::VerifyAuthority => MySqlSslMode::VerifyCa,
            TlsMode::VerifyName => MySqlSslMode::VerifyIdentity,
        });
        let parts = self.tls.parts()?;
        if let Some(roots) = parts.roots {
            options = options.ssl_ca_from_pem(roots);
        }
        if let Some((certificate, key)) = parts.identity {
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

    fn take(query: &str, props: &Json) -> Result<DatabaseTls, SettingError> {
        DatabaseTls::take(&mut UrlOptions::parse(query), &mut Props::new(props.as_object().unwrap()))
    }

    #[test]
    fn a_given_authority_is_checked() {
        let issued = rcgen::generate_simple_self_signed(["h".to_owned()]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let pem = folder.path().join("both.pem").display().to_string();
        std::fs::write(&pem, issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
        let trust = json!({"rootCARaw": BASE64_STANDARD.encode(issued.cert.pem())});
        for (query, props, expected) in [
            ("", json!({}), TlsMode::Preferred),
            ("tls=true", json!({}), TlsMode::VerifyName),
            ("sslrootcert=PEM", json!({}), TlsMode::VerifyName),
            ("sslmode=require&sslrootcert=PEM", json!({}), TlsMode::VerifyAuthority),
            ("ssl-mode=required&ssl-ca=PEM", json!({}), TlsMode::VerifyAuthority),
            ("sslcert=PEM&sslkey=PEM", json!({}), TlsMode::Required),
            ("", trust.clone(), TlsMode::VerifyName),
            ("", json!({"insecureSkipVerify": true}), TlsMode::Required),
        ] {
            assert_eq!(take(&query.replace("PEM", &pem), &props).unwrap().mode, expected, "{query} {props}");
        }
        assert!(take("sslmode=disable", &trust).err().unwrap().to_string().contains("switches TLS off"));
        let newest = take("", &json!({"tlsMinVersion": "tls1.3"})).unwrap();
        assert!(newest.for_mysql(MySqlConnectOptions::new()).unwrap_err().to_string().contains("cannot be enforced"));
    }
}

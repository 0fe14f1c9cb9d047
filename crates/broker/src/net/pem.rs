//! Certificates and keys, for both ends of TLS.
//!
//! Invariant: key material never reaches an error, and no process-wide provider is installed or used.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use brooklet_core::settings::{Props, SettingError};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value as Json;

/// Keeps a path to a device, or to some huge file, from filling memory.
const MAX_PEM_FILE_BYTES: u64 = 8 << 20;

/// `property` names the setting in an error.
#[derive(Clone, PartialEq, Eq)]
pub enum Pem {
    File { property: Cow<'static, str>, path: String },
    Inline { property: &'static str, text: Vec<u8> },
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it cross-compiles for ARM gateways")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

impl Pem {
    /// From the property `file`, a path, or `inline`, the text in base64.
    pub fn take(props: &mut Props, file: &'static str, inline: &'static str) -> Result<Option<Self>, SettingError> {
        let path = props.take::<String>(file)?;
        if path.as_ref().is_some_and(|path| path.contains("-----BEGIN")) {
            return Err(SettingError::about(
                file,
                format!("`{file}` must be a path; put PEM text in `{inline}`, in base64"),
            ));
        }
        let Some(raw) = props.take::<Json>(inline)? else {
            return Ok(path.map(|path| Self::File { property: file.into(), path }));
        };
        if path.is_some() {
            props.warn_about(file, format!("`{file}` has no effect: `{inline}` is set"));
        }
        let text = raw.as_str().and_then(|raw| BASE64_STANDARD.decode(raw.split_whitespace().collect::<String>()).ok());
        let text = text.ok_or_else(|| SettingError::about(inline, format!("`{inline}` must be PEM text in base64")))?;
        Ok(Some(Self::Inline { property: inline, text }))
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> SettingError {
        match self {
            Self::File { property, path } => SettingError::about(property, format!("`{property}` ({path}) {problem}")),
            Self::Inline { property, .. } => SettingError::about(property, format!("`{property}` {problem}")),
        }
    }

    /// Differs once the file has been written again.
    pub(super) fn version(&self) -> Option<(SystemTime, u64)> {
        let Self::File { path, .. } = self else { return None };
        std::fs::metadata(path).and_then(|file| Ok((file.modified()?, file.len()))).ok()
    }

    pub fn text(&self) -> Result<Vec<u8>, SettingError> {
        match self {
            Self::Inline { text, .. } => Ok(text.clone()),
            Self::File { path, .. } => match std::fs::metadata(path) {
                Ok(file) if !file.is_file() || file.len() > MAX_PEM_FILE_BYTES => Err(self.error("is not a PEM file")),
                // Notepad starts a file with a byte order mark, which would hide its first line.
                _ => std::fs::read(path)
                    .map(|text| text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
                    .map_err(|error| self.error(format!("cannot be read: {error}"))),
            },
        }
    }

    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, SettingError> {
        let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.text()?).collect();
        certificates.ok().filter(|found| !found.is_empty()).ok_or_else(|| self.error("holds no PEM certificate"))
    }

    pub fn roots(&self) -> Result<RootCertStore, SettingError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.certificates()?);
        if roots.is_empty() { Err(self.error("holds no valid certificate")) } else { Ok(roots) }
    }

    pub fn private_key(&self) -> Result<PrivateKeyDer<'static>, SettingError> {
        PrivateKeyDer::from_pem_slice(&self.text()?).map_err(|_| self.error("holds no unencrypted PEM private key"))
    }
}

//! The TLS properties that every network connector shares.

use std::error::Error;
use std::io;
use std::sync::Arc;

use brooklet_broker::net::certificates::{identity, is_version_1, public_key, verify_tls12_signature};
use brooklet_broker::net::{Pem, provider};
use brooklet_core::settings::{Props, SettingError};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::Property;
use crate::PropertyType::{Flag, Text};

/// Those that [`Tls::take`] reads.
pub const PROPERTIES: &[Property] = &[
    Property::new("rootCaPath", Text, "The authorities to trust, in PEM"),
    Property::new("certificationPath", Text, "A client certificate, in PEM"),
    Property::new("privateKeyPath", Text, "The certificate's unencrypted key, in PEM"),
    Property::new("rootCARaw", Text, "The text of `rootCaPath`, in base64"),
    Property::new("certificationRaw", Text, "The text of `certificationPath`, in base64"),
    Property::new("privateKeyRaw", Text, "The text of `privateKeyPath`, in base64").secret(),
    Property::new("insecureSkipVerify", Flag, "Accept any certificate"),
    Property::new("tlsMinVersion", Text, "The oldest version to offer"),
];

/// What a client trusts, and what it shows of itself.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Tls {
    roots: Option<Pem>,
    identity: Option<(Pem, Pem)>,
    skips_verification: bool,
    ignores_name: bool,
    pinned: Option<Pem>,
    requires_tls13: bool,
    /// The application protocols to offer in the handshake (ALPN).
    protocols: Vec<String>,
}

impl Tls {
    /// Reads the files that the properties name, so that a bad one is refused at creation.
    pub fn take(props: &mut Props) -> Result<Self, SettingError> {
        let certificate = Pem::take(props, "certificationPath", "certificationRaw")?;
        let key = Pem::take(props, "privateKeyPath", "privateKeyRaw")?;
        if certificate.is_some() != key.is_some() {
            let remedy = "set both `certificationPath` and `privateKeyPath` (or their `Raw` forms), or neither";
            return Err(SettingError::new(format!("a client certificate and its key go together; {remedy}")));
        }
        // Versions before 1.2 are never offered, which meets any lower minimum.
        let versions = [("tls1.0", false), ("tls1.1", false), ("tls1.2", false), ("tls1.3", true)];
        let tls = Self {
            roots: Pem::take(props, "rootCaPath", "rootCARaw")?,
            identity: certificate.zip(key),
            skips_verification: props.take_or("insecureSkipVerify", false)?,
            ignores_name: false,
            pinned: None,
            requires_tls13: props.take_choice("tlsMinVersion", &versions)?.unwrap_or(false),
            protocols: Vec::new(),
        };
        let renegotiation = [("never", false), ("once", true), ("freely", true)];
        if props.take_choice("renegotiationSupport", &renegotiation)? == Some(true) {
            props.warn_about(
                "renegotiationSupport",
                "`renegotiationSupport` has no effect: renegotiation is always declined",
            );
        }
        tls.build(RootCertStore::empty)?;
        Ok(tls)
    }

    /// From files that are not named by properties. `identity` is a certificate and its key.
    pub fn of_files(roots: Option<Pem>, identity: Option<(Pem, Pem)>) -> Self {
        Self { roots, identity, ..Self::default() }
    }

    /// Trusts the server that has this very certificate, under any name, and no other.
    pub fn pinned_to(self, certificate: Pem) -> Self {
        Self { pinned: Some(certificate), ..self }
    }

    /// Accepts any certificate, as `insecureSkipVerify` does.
    pub fn accepting_any(self) -> Self {
        Self { skips_verification: true, ..self }
    }

    /// Checks who issued the server's certificate, and not whom it names.
    pub fn ignoring_name(self) -> Self {
        Self { ignores_name: true, ..self }
    }

    /// Offers these application protocols in the handshake (ALPN).
    pub fn offering(self, protocols: Vec<String>) -> Self {
        Self { protocols, ..self }
    }

    /// Whether any property differs from its default.
    pub fn is_set(&self) -> bool {
        *self != Self::default()
    }

    /// Whether a property asks for protection, so that a connection must use TLS whatever its address says.
    ///
    /// `insecureSkipVerify` does not: it only waives a check, and eKuiper's manager sets it beside plain addresses.
    pub fn is_required(&self) -> bool {
        let has_certificates = self.roots.is_some() || self.identity.is_some() || self.pinned.is_some();
        has_certificates || self.requires_tls13 || !self.protocols.is_empty()
    }

    /// The properties one by one, for a driver that sets TLS up by itself.
    pub fn parts(&self) -> Result<TlsParts, SettingError> {
        if self.requires_tls13 {
            let remedy = "set the lowest version on the server, and remove the property";
            return Err(SettingError::about(
                "tlsMinVersion",
                format!("`tlsMinVersion` cannot be enforced for a database; {remedy}"),
            ));
        }
        let identity =
            self.identity.as_ref().map(|(certificate, key)| Ok::<_, SettingError>((certificate.text()?, key.text()?)));
        Ok(TlsParts {
            roots: self.roots.as_ref().map(Pem::text).transpose()?,
            identity: identity.transpose()?,
            skips_verification: self.skips_verification,
        })
    }

    /// Reads the files again, so that a renewed certificate is used. This blocks.
    pub fn client_config(&self) -> Result<ClientConfig, SettingError> {
        self.build(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        })
    }

    /// For a client that must have one, and only ever makes plain connections.
    pub fn unused_config(&self) -> Result<ClientConfig, SettingError> {
        self.build(RootCertStore::empty)
    }

    fn build(&self, default_roots: impl FnOnce() -> RootCertStore) -> Result<ClientConfig, SettingError> {
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let versions = if self.requires_tls13 { &[&rustls::version::TLS13] } else { rustls::ALL_VERSIONS };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|error| SettingError::about("tlsMinVersion", format!("`tlsMinVersion` cannot be met: {error}")))?;
        let roots = self.roots.as_ref().map(Pem::roots).transpose()?;
        let only = self.pinned.as_ref().map(Pem::certificates).transpose()?.and_then(|chain| chain.into_iter().next());
        let builder = if self.skips_verification || only.is_some() {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { algorithms, only, roots: None }))
        } else if self.ignores_name {
            let roots = Some(roots.unwrap_or_else(default_roots));
            builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyName { algorithms, only, roots }))
        } else {
            builder.with_root_certificates(roots.unwrap_or_else(default_roots))
        };
        let mut config = match &self.identity {
            Some((certificate, key)) => builder.with_client_cert_resolver(Arc::new(identity(certificate, key)?)),
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = self.protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        Ok(config)
    }
}

/// Certificates and keys as PEM text.
pub struct TlsParts {
    pub roots: Option<Vec<u8>>,
    /// A client certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub skips_verification: bool,
}

/// `error` and all that lies under it. `source` alone skips what an `io::Error` wraps.
pub fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped as &(dyn Error + 'static)),
        None => error.source(),
    })
}

/// The innermost cause of a failure to connect, with what to do if it lies in the TLS handshake.
pub fn with_remedy(error: &(dyn Error + 'static)) -> String {
    const WRONG_PORT: &str =
        "; use the server's TLS port, or for a plain connection a plain address and no TLS properties";
    const REISSUE: &str = "; issue it again with the server's name or address, adding \
                           `-extfile <(echo subjectAltName=DNS:name,IP:address)` to `openssl x509 -req`, \
                           or accept any with `insecureSkipVerify`";
    let is_hang_up = |cause: &io::Error| cause.kind() == io::ErrorKind::UnexpectedEof;
    let remedy = match causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(cause) if is_version_1(cause) => {
            return format!("the server's certificate is of X.509 version 1, which cannot be verified{REISSUE}");
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { presented, .. }))
            if presented.is_empty() =>
        {
            REISSUE
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "; set `rootCaPath` to the certificate of its issuer"
        }
        Some(rustls::Error::InvalidCertificate(_)) => {
            "; give the server a valid one, or accept any with `insecureSkipVerify`"
        }
        Some(rustls::Error::InvalidMessage(_)) => WRONG_PORT,
        None if causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).any(is_hang_up) => WRONG_PORT,
        _ => "",
    };
    format!("{}{remedy}", causes(error).last().unwrap_or(error))
}

/// Takes a certificate under any name. The server must hold its key, and without `roots` anyone may have issued it.
#[derive(Debug)]
struct AnyName {
    algorithms: WebPkiSupportedAlgorithms,
    only: Option<CertificateDer<'static>>,
    roots: Option<RootCertStore>,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, self.algorithms.all)?;
        }
        match &self.only {
            Some(only) if only != certificate => Err(CertificateError::UnknownIssuer.into()),
            _ => Ok(ServerCertVerified::assertion()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, &public_key(certificate)?, signature, &self.algorithms)?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

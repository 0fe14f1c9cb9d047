//! Lets TLS use certificates of X.509 version 1, which rustls does not read.
//!
//! Mosquitto's manual makes such certificates with OpenSSL before 3.2. Showing one, or checking that a peer holds its
//! key, needs only the key in it. Verifying its issuer and name stays with rustls, which refuses.

use brooklet_core::settings::SettingError;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct};
use webpki::RawPublicKeyEntity;

use super::{Pem, provider};
use crate::access::public_key_in_certificate;

/// A certificate with its key, to show to peers.
pub fn identity(certificate: &Pem, key: &Pem) -> Result<SingleCertAndKey, SettingError> {
    let chain = certificate.certificates()?;
    let certified = chain.first().and_then(|first| public_key(first).ok());
    let certified = certified.ok_or_else(|| certificate.error("holds no valid certificate"))?;
    let signer = provider().key_provider.load_private_key(key.private_key()?);
    let signer = signer.map_err(|error| key.error(format!("cannot be used: {error}")))?;
    if signer.public_key().is_some_and(|own| own != certified) {
        return Err(key.error("does not go with the certificate"));
    }
    Ok(CertifiedKey::new(chain, signer).into())
}

/// The key in a certificate of any version.
pub fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    public_key_in_certificate(certificate).map(Into::into).ok_or(CertificateError::BadEncoding)
}

/// Checks that `key` signed a TLS 1.2 handshake. rustls does this with a bare key only for TLS 1.3.
pub fn verify_tls12_signature(
    message: &[u8],
    key: &SubjectPublicKeyInfoDer<'_>,
    signed: &DigitallySignedStruct,
    algorithms: &WebPkiSupportedAlgorithms,
) -> Result<(), CertificateError> {
    let key = RawPublicKeyEntity::try_from(key).map_err(|_| CertificateError::BadEncoding)?;
    let of_scheme = algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
    let mut candidates = of_scheme.flat_map(|(_, algorithms)| algorithms.iter());
    if candidates.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok()) {
        Ok(())
    } else {
        Err(CertificateError::BadSignature)
    }
}

/// Whether rustls refused a peer's certificate because it is of version 1.
pub fn is_version_1(error: &rustls::Error) -> bool {
    let rustls::Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    matches!(other.0.downcast_ref(), Some(webpki::Error::UnsupportedCertVersion))
}

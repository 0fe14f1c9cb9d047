//! Finds a name or a key in a certificate. Whether a certificate is valid is for rustls to say.

use pkcs1::RsaPublicKeyRef;
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode, Tag, Tagged};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

/// A certificate, read without RFC 5280's limits, such as that on the length of a serial number.
type Certificate = CertificateInner<Raw>;

const STRING_TAGS: [Tag; 4] = [Tag::Utf8String, Tag::PrintableString, Tag::TeletexString, Tag::Ia5String];

/// The common name of a certificate's subject. A subject that has several has none.
pub fn common_name(certificate: &[u8]) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let subject = certificate.tbs_certificate().subject();
    let mut names = subject.iter().filter(|attribute| attribute.oid == COMMON_NAME);
    let name = &names.next()?.value;
    if names.next().is_some() || !STRING_TAGS.contains(&name.tag()) {
        return None;
    }
    // Devices' names often hold a `_`, which a strict PrintableString would refuse.
    String::from_utf8(name.value().to_vec()).ok()
}

/// A certificate's key, as a `SubjectPublicKeyInfo` in DER.
pub fn public_key_in_certificate(certificate: &[u8]) -> Option<Vec<u8>> {
    let certificate = Certificate::from_der(certificate).ok()?;
    certificate.tbs_certificate().subject_public_key_info().to_der().ok()
}

/// The PKCS #1 form of a certificate's key, if it is an RSA key.
pub fn rsa_key_in_certificate(certificate: &[u8]) -> Option<Vec<u8>> {
    let certificate = Certificate::from_der(certificate).ok()?;
    rsa_key(certificate.tbs_certificate().subject_public_key_info())
}

/// The PKCS #1 form of a `PUBLIC KEY`, if it is an RSA key.
pub fn rsa_key_in_public_key(public_key: &[u8]) -> Option<Vec<u8>> {
    rsa_key(&SubjectPublicKeyInfoOwned::from_der(public_key).ok()?)
}

fn rsa_key(info: &SubjectPublicKeyInfoOwned) -> Option<Vec<u8>> {
    let key = info.subject_public_key.as_bytes()?;
    (info.algorithm.oid == pkcs1::ALGORITHM_OID).then(|| key.to_vec())
}

/// The size of a PKCS #1 key in bits, rounded up to whole bytes.
pub fn rsa_bits(key: &[u8]) -> Option<usize> {
    let key = RsaPublicKeyRef::from_der(key).ok()?;
    Some(key.modulus.as_bytes().len() * 8)
}

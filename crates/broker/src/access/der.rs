//! Just enough of DER to find a name or a key. Whether a certificate is valid is for rustls to say.

const SEQUENCE: u8 = 0x30;
const VERSION: u8 = 0xa0;
/// UTF8String, PrintableString, TeletexString and IA5String.
const STRINGS: [u8; 4] = [0x0c, 0x13, 0x14, 0x16];
const COMMON_NAME: &[u8] = &[0x55, 0x04, 0x03];
const RSA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, 0x01];

/// The tag and contents of each element, up to the first that is malformed.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, first], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match first {
            0..=0x7f => (first.into(), rest),
            0x81..=0x83 => {
                let (digits, rest) = rest.split_at_checked((first & 0x7f).into())?;
                (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let contents;
        (contents, bytes) = rest.split_at_checked(length)?;
        Some((tag, contents))
    })
}

pub fn sequence(bytes: &[u8]) -> Option<&[u8]> {
    elements(bytes).next().filter(|(tag, _)| *tag == SEQUENCE).map(|(_, contents)| contents)
}

/// The contents of a certificate's subject, and of its public key's description.
pub fn subject_and_key(certificate: &[u8]) -> Option<(&[u8], &[u8])> {
    let fields = elements(sequence(sequence(certificate)?)?).filter(|(tag, _)| *tag != VERSION);
    // The serial number, the algorithm, the issuer and the validity come first.
    let mut wanted = fields.skip(4).map(|(_, contents)| contents);
    wanted.next().zip(wanted.next())
}

/// `None` too for a subject that has several.
pub fn common_name(certificate: &[u8]) -> Option<&str> {
    let attributes = elements(subject_and_key(certificate)?.0).flat_map(|(_, set)| elements(set));
    let mut names = attributes.filter_map(|(_, attribute)| {
        let mut parts = elements(attribute);
        (parts.next()?.1 == COMMON_NAME).then(|| parts.next())?
    });
    let (_, name) = names.next().filter(|(tag, _)| STRINGS.contains(tag) && names.next().is_none())?;
    std::str::from_utf8(name).ok()
}

/// The PKCS #1 key in the contents of a public key's description, if it is an RSA key.
pub fn rsa_key(description: &[u8]) -> Option<&[u8]> {
    let mut parts = elements(description);
    let (_, algorithm) = elements(parts.next()?.1).next()?;
    parts.next().filter(|_| algorithm == RSA)?.1.strip_prefix(&[0])
}

/// The size of a PKCS #1 key, in whole bytes.
pub fn rsa_bits(key: &[u8]) -> Option<usize> {
    let (_, modulus) = elements(sequence(key)?).next()?;
    Some(modulus.iter().skip_while(|byte| **byte == 0).count() * 8)
}

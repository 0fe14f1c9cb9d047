//! The keys and the JWT were made with OpenSSL, and the hash with `mosquitto_passwd`.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use brooklet_core::topic::TopicFilter;
use serde_json::{Value as Json, json};

use super::*;

const PUBLIC_KEY: &str = "-----BEGIN PUBLIC KEY-----
MIIBIjANBgkqhkiG9w0BAQEFAAOCAQ8AMIIBCgKCAQEAuoBZQAEMpwkwBY8B5w+k
hCV7kfTur8g/TzUcPZ7M9iGdb9QlOUVzwP0Z6wcLifoUcwuqCfUxzJPopwWK0o+4
cuhYshuSdjtHHM3kcbqtsa65fgE0lfOdBTflNJGRCzEjuAzC4aN+mpoGyx8c7KFW
nMDYDmfX1zC0J2EOCDkrn0+wwvZuzcSBlFqVfKzhBvyDzZxW780f6Z5vwgykdiac
qULraXyNhPCNQ4e3T1/nSrWSURD0qE8LChIfdLhubte3luPJZ6HoDTtV0Qq+wEO8
wl2vrFuatKPeLehKJFPx1wQjzQ3mCc58FQAp/P8eMEc7ebtPzKPAfn3Ts0/P3htJ
WQIDAQAB
-----END PUBLIC KEY-----";
const SAME_IN_PKCS_1: &str = "-----BEGIN RSA PUBLIC KEY-----
MIIBCgKCAQEAuoBZQAEMpwkwBY8B5w+khCV7kfTur8g/TzUcPZ7M9iGdb9QlOUVz
wP0Z6wcLifoUcwuqCfUxzJPopwWK0o+4cuhYshuSdjtHHM3kcbqtsa65fgE0lfOd
BTflNJGRCzEjuAzC4aN+mpoGyx8c7KFWnMDYDmfX1zC0J2EOCDkrn0+wwvZuzcSB
lFqVfKzhBvyDzZxW780f6Z5vwgykdiacqULraXyNhPCNQ4e3T1/nSrWSURD0qE8L
ChIfdLhubte3luPJZ6HoDTtV0Qq+wEO8wl2vrFuatKPeLehKJFPx1wQjzQ3mCc58
FQAp/P8eMEc7ebtPzKPAfn3Ts0/P3htJWQIDAQAB
-----END RSA PUBLIC KEY-----";
const SAME_IN_A_CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----
MIIDJTCCAg2gAwIBAgIULJj6hUbpv2FDZ9AbV3Jqq57grGMwDQYJKoZIhvcNAQEL
BQAwIjEOMAwGA1UECgwFUGxhbnQxEDAOBgNVBAMMB21hbmFnZXIwHhcNMjYxMjI1
MTAzMzI0WhcNMjYxMjI2MTAzMzI0WjAiMQ4wDAYDVQQKDAVQbGFudDEQMA4GA1UE
AwwHbWFuYWdlcjCCASIwDQYJKoZIhvcNAQEBBQADggEPADCCAQoCggEBALqAWUAB
DKcJMAWPAecPpIQle5H07q/IP081HD2ezPYhnW/UJTlFc8D9GesHC4n6FHMLqgn1
McyT6KcFitKPuHLoWLIbknY7RxzN5HG6rbGuuX4BNJXznQU35TSRkQsxI7gMwuGj
fpqaBssfHOyhVpzA2A5n19cwtCdhDgg5K59PsML2bs3EgZRalXys4Qb8g82cVu/N
H+meb8IMpHYmnKlC62l8jYTwjUOHt09f50q1klEQ9KhPCwoSH3S4bm7Xt5bjyWeh
6A07VdEKvsBDvMJdr6xbmrSj3i3oSiRT8dcEI80N5gnOfBUAKfz/HjBHO3m7T8yj
wH5907NPz94bSVkCAwEAAaNTMFEwHQYDVR0OBBYEFCb/nvE3Lo8iiXVt18XaO5Vd
LUKuMB8GA1UdIwQYMBaAFCb/nvE3Lo8iiXVt18XaO5VdLUKuMA8GA1UdEwEB/wQF
MAMBAf8wDQYJKoZIhvcNAQELBQADggEBAG1GmlqVBbnb1BUiPpWTBtb/5YaVorkn
bO2uU58SmxeJnmWDwDt27QRGc39RHU/rMZJlHZxpsSNrPrluntY4Nault+3wXtEe
adAziXs9qsKU3MFUdgD6c8ihb7BYzllBEJTkHMie0aFCB5JBm6gcKlOCwFQI8RLE
aDdIQ79Y8LuQpIvePA3UNRPfPovLgTYMqxn5r26xKespcQ/AZP7mCw9QrshcPy4+
FdKELamgj2daItnKsDJlvvLVb1l2PXDC39puxb9TB5q2APxB607jOC7A6Aadjz61
wFEfFV0obO9koGjfocceo8ZE0v0LfyLL2Ycdbtcl6KlaHX6Ibpzck8M=
-----END CERTIFICATE-----";
const SHORT_KEY: &str = "-----BEGIN PUBLIC KEY-----
MIGfMA0GCSqGSIb3DQEBAQUAA4GNADCBiQKBgQDQUHrXXEogrDmBKdBrJyPuQlKm
H1sZYo56idbzg5fWNxfpBTm8Nnc14fgvs4itGAAeKY1rsrvWnafVl5pyAkssePbA
hm03PZjhaq6q3Lh/IMx5CMFhH5vbTMBdlOh9uU50O0ZR5cLaEcews/FGaDesnkzx
sAqwM7gJvc2FoZ0ElQIDAQAB
-----END PUBLIC KEY-----";
/// From `manager.pub`, until [`EXPIRY`].
const JWT: &str = "eyJhbGciOiJSUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJtYW5hZ2VyLnB1YiIsImF1ZCI6WyJlS3VpcGVyIl0sImV4cCI6NDEwMjQ0NDgwM\
H0.bYh9jzxDuRDswhmzyo1W_nSI46Iw9MV4BzMoiVMgojHAhCxdhmz799jSac6lxkOn6MwhFenHVYo9-OFZMQnz9y8GaRPfMevm1z-GXbqla42\
K1Hz1M3FZTL3PR8NDVfHxsBpxipZ9xI_iK4CyC7WWW6SOSqGuvmhBUBneHCF_jZW4a0-chBZhwNs452o301i1uPvb7cE_qYesavUPYL27eW3_G\
_Dl8qNyE3xNyBBWkJmMSQ25jYZQJ6xhYa0jrRyJsKzN33yNSQ1BEkkG0z_JKc35j4A25-AhBbkc4ixcdVq4kKNlShnCxmHPA_2Q_kwQ4x7hnlv\
c27EVS2zdP_WFPQ";
const EXPIRY: i64 = 4_102_444_800_000;
const HUNTER2: &str =
    "$7$101$QTTy5VG1SMuCyxF1$hr7CWCGuGX0bwwepP2IJ6rBVGD2qEZ1GgsMrTNxxlA0RTgnD6qZAhH7FKYTa9aJElmIk7MAonsYa5HmkAEbNPQ==";

fn trusting(issuer: &str, pem: &str) -> Credentials {
    let mut credentials = Credentials::default();
    credentials.jwt_keys.add(issuer.to_owned(), pem).unwrap();
    credentials
}

#[test]
fn a_jwt_is_taken_bare_or_as_a_bearer_with_a_key_in_any_form() {
    let manager = Ok(Caller { name: Some("manager.pub".into()), role: Role::Admin });
    for pem in [PUBLIC_KEY, SAME_IN_PKCS_1, SAME_IN_A_CERTIFICATE, &PUBLIC_KEY.replace('\n', "\r\n")] {
        for header in [JWT.to_owned(), format!("Bearer {JWT}"), format!("bearer  {JWT}")] {
            assert_eq!(trusting("manager.pub", pem).identify(&header, false, EXPIRY - 1), manager);
        }
    }
    assert!(JwtKeys::default().add("a".to_owned(), SHORT_KEY).unwrap_err().contains("2048"));
}

#[test]
fn a_jwt_that_is_altered_foreign_or_old_is_refused() {
    let credentials = trusting("manager.pub", PUBLIC_KEY);
    let refusal = |token: &str, now| credentials.identify(token, false, now).unwrap_err().to_string();
    let with_part = |index: usize, part: Json| {
        let mut parts: Vec<_> = JWT.split('.').map(str::to_owned).collect();
        parts[index] = BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        parts.join(".")
    };
    assert!(refusal("", 0).starts_with("missing_token"));
    assert_eq!(refusal(JWT, EXPIRY), "invalid_token: it has expired");
    for algorithm in ["none", "HS256"] {
        assert!(refusal(&with_part(0, json!({"alg": algorithm})), 0).contains("RS256"));
    }
    assert!(refusal(&with_part(1, json!({"iss": "manager.pub", "aud": "eKuiper"})), 0).contains("whose key signed it"));
    assert!(trusting("other.pub", PUBLIC_KEY).identify(JWT, false, 0).is_err());
    (1..JWT.len()).step_by(7).for_each(|end| assert!(refusal(&JWT[..end], 0).starts_with("invalid_token")));
}

#[test]
fn claims_are_checked_as_ekuiper_checks_them() {
    for (claims, is_valid) in [
        (json!({"aud": "eKuiper"}), true),
        (json!({"aud": ["other", "eKuiper"], "nbf": 10, "exp": 10.5}), true),
        (json!({"aud": ["other"]}), false),
        (json!({}), false),
        (json!({"aud": "eKuiper", "nbf": 11}), false),
        (json!({"aud": "eKuiper", "exp": "99"}), false),
    ] {
        assert_eq!(jwt::check_claims(&claims, 10_000).is_ok(), is_valid, "{claims}");
    }
}

#[test]
fn a_certificate_gives_its_subject_s_name_and_damage_gives_none() {
    let mut parameters = rcgen::CertificateParams::default();
    parameters.distinguished_name.push(rcgen::DnType::OrganizationName, "Plant");
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "pumpe-Ø");
    let certificate = parameters.self_signed(&rcgen::KeyPair::generate().unwrap()).unwrap();
    assert_eq!(common_name(certificate.der()).as_deref(), Some("pumpe-Ø"));
    (0..certificate.der().len()).for_each(|end| assert_eq!(common_name(&certificate.der()[..end]), None));
}

#[test]
fn a_certificate_with_a_long_serial_number_gives_its_name_and_one_with_two_names_gives_none() {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut parameters = rcgen::CertificateParams::default();
    parameters.serial_number = Some(vec![0x7f; 32].into());
    parameters.distinguished_name.push(rcgen::DnType::CommonName, "pump_1");
    assert_eq!(common_name(parameters.self_signed(&key).unwrap().der()).as_deref(), Some("pump_1"));
    parameters.distinguished_name.push(rcgen::DnType::CustomDnType(vec![2, 5, 4, 3]), "pump_2");
    assert_eq!(common_name(parameters.self_signed(&key).unwrap().der()), None);
}

#[tokio::test]
async fn a_login_takes_the_password_or_for_a_user_without_one_the_certificate() {
    let own = PasswordHash::new(b"own", 2.try_into().unwrap()).unwrap().to_text();
    let users = json!({"moved": {"password": HUNTER2}, "new": {"password": own}, "carded": {}});
    let users: Users = serde_json::from_value(users).unwrap();
    let logins = Logins::default();
    // Twice, since a password that has passed is not hashed again.
    for _ in 0..2 {
        for (user, password, certified_name, expected) in [
            (Some("moved"), Some("hunter2"), None, Some("moved")),
            (Some("new"), Some("own"), Some("stranger"), Some("new")),
            (Some("moved"), Some("own"), None, None),
            (Some("moved"), None, Some("moved"), None),
            (Some("stranger"), Some("hunter2"), None, None),
            (Some("carded"), Some("hunter2"), None, None),
            (Some("moved"), None, Some("carded"), Some("carded")),
            (None, None, None, None),
        ] {
            let login = Login { user, password: password.map(str::as_bytes), certified_name };
            let admission = logins.check(users.clone(), login).await;
            assert_eq!(
                admission.and_then(|it| it.rights("c")).map(|rights| rights.user).as_deref(),
                expected,
                "{user:?}"
            );
        }
    }
}

#[test]
fn a_client_id_cannot_widen_a_pattern() {
    let users: Users = serde_json::from_value(json!({"a%c": {"subscribe": ["%u/%c/#"]}})).unwrap();
    let may =
        |id: &str, filter: &str| users.rights("a%c", id).unwrap().may_subscribe(&TopicFilter::parse(filter).unwrap());
    assert!(may("x", "a%c/x/+") && !may("x", "a%c/y") && !may("x", "a%c/+"));
    assert!(!may("+", "a%c/x") && !may("x/y", "a%c/x/y") && !may("", "a%c//y"));
}

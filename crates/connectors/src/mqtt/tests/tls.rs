//! TLS, through a proxy in front of our broker.

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertifiedKey, KeyPair, generate_simple_self_signed};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::*;

type Identity = CertifiedKey<KeyPair>;

fn identity(name: &str) -> Identity {
    generate_simple_self_signed([name.to_owned()]).unwrap()
}

/// Speaks TLS 1.2 only, and refuses a client that offers protocols but not `mqtt`. Returns its port.
async fn serve_tls(server: &Identity, client: Option<&Identity>) -> u16 {
    let provider = brooklet_broker::net::provider();
    let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
        let mut roots = RootCertStore::empty();
        roots.add(client.cert.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&rustls::version::TLS12]);
    let key = PrivatePkcs8KeyDer::from(server.signing_key.serialize_der()).into();
    let config =
        builder.unwrap().with_client_cert_verifier(verifier).with_single_cert(vec![server.cert.der().clone()], key);
    let mut config = config.unwrap();
    config.alpn_protocols = vec![b"mqtt".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));

    let (broker, plain) = serve_broker().await;
    let (listener, address) = listen().await;
    tokio::spawn(async move {
        let _broker = broker;
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut outer = handshake.await?;
                let mut inner = tokio::net::TcpStream::connect(plain).await?;
                tokio::io::copy_bidirectional(&mut outer, &mut inner).await
            });
        }
    });
    address.port()
}

/// What the link says, unless messages make the round trip.
async fn failure_of(port: u16, props: Json) -> Option<String> {
    let gateway = Gateway::new(DefaultBroker::Outside(format!("ssl://127.0.0.1:{port}")), props);
    let mut stream = gateway.stream("a", json!({})).await;
    if stream.connectivity.state() == ConnectivityState::Down {
        return Some(stream.connectivity.status().last_failure);
    }
    gateway.sink(json!({})).deliver(&numbered("a", 0..500)).await;
    stream.rows.check(0..500).await;
    None
}

#[tokio::test]
async fn the_server_s_certificate_is_checked_unless_that_is_switched_off() {
    let server = identity("127.0.0.1");
    let misnamed = identity("elsewhere");
    let trust = |identity: &Identity| BASE64_STANDARD.encode(identity.cert.pem());
    let port = serve_tls(&server, None).await;
    assert_eq!(failure_of(port, json!({"rootCARaw": trust(&server)})).await, None);
    assert_eq!(failure_of(port, json!({"insecureSkipVerify": true})).await, None);
    assert!(failure_of(port, json!({})).await.unwrap().contains("UnknownIssuer; set `rootCaPath`"));
    let newest_only = json!({"rootCARaw": trust(&server), "tlsMinVersion": "tls1.3"});
    assert!(failure_of(port, newest_only).await.unwrap().contains("handshake failed"));

    let port = serve_tls(&misnamed, None).await;
    assert!(failure_of(port, json!({"rootCARaw": trust(&misnamed)})).await.unwrap().contains("not valid for name"));
}

#[tokio::test]
async fn a_client_certificate_is_read_from_files() {
    let server = identity("127.0.0.1");
    let client = identity("gateway");
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: String| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        json!(path)
    };
    let port = serve_tls(&server, Some(&client)).await;
    let mut props = json!({"rootCaPath": file("ca.pem", server.cert.pem())});
    assert!(failure_of(port, props.clone()).await.is_some());

    props["certificationPath"] = file("client.pem", client.cert.pem());
    props["privateKeyPath"] = file("client.key", client.signing_key.serialize_pem());
    assert_eq!(failure_of(port, props.clone()).await, None);

    props["privateKeyPath"] = file("other.key", server.signing_key.serialize_pem());
    let gateway = Gateway::at(port, props);
    assert!(gateway.source("a", &mut gateway.props(json!({}))).err().unwrap().to_string().contains("does not go with"));
}

#[tokio::test]
async fn the_protocols_in_alpn_are_offered() {
    let port = serve_tls(&identity("127.0.0.1"), None).await;
    assert_eq!(failure_of(port, json!({"insecureSkipVerify": true, "alpn": ["other", "mqtt"]})).await, None);
    let failure = failure_of(port, json!({"insecureSkipVerify": true, "alpn": "other"})).await.unwrap();
    assert!(failure.contains("NoApplicationProtocol"), "{failure}");
}

#[tokio::test]
async fn tls_properties_imply_tls() {
    let server = identity("127.0.0.1");
    let port = serve_tls(&server, None).await;
    let trust = BASE64_STANDARD.encode(server.cert.pem());
    for address in [format!("127.0.0.1:{port}"), format!("tcp://127.0.0.1:{port}")] {
        assert_eq!(failure_of(port, json!({"server": address, "rootCARaw": trust})).await, None);
    }
    assert_eq!(
        failure_of(port, json!({"server": format!("127.0.0.1:{port}"), "insecureSkipVerify": true})).await,
        None
    );

    let (_broker, plain) = serve_broker().await;
    let failure = failure_of(port, json!({"server": plain.to_string(), "rootCARaw": trust})).await.unwrap();
    assert!(failure.contains("TLS handshake failed"), "{failure}");
}

use base64::prelude::{BASE64_STANDARD, Engine};
use brooklet_broker::net::{ClientCertificates, Pem, ServerTls};

use super::site::Site;
use super::*;
use crate::api::tests::gateway::{mqtt, numbered};

/// A self-signed certificate and its key, in PEM.
struct Identity(String, String);

impl Identity {
    fn of(name: &str) -> Self {
        let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        Self(made.cert.pem(), made.signing_key.serialize_pem())
    }
}

fn raw(pem: &str) -> String {
    BASE64_STANDARD.encode(pem)
}

async fn site(server: &Identity, client: Option<&Identity>) -> Site {
    let pem = |text: &str| Pem::Inline { property: "test", text: text.into() };
    let clients = client.map_or(ClientCertificates::NotAsked, |it| ClientCertificates::Required(pem(&it.0)));
    let mut site = Site::start(|_| r#"{"n": 0}"#);
    site.secure(ServerTls::new(pem(&server.0), pem(&server.1), clients).unwrap()).await;
    site
}

fn rest(site: &Site, mut props: Json) -> Json {
    props["url"] = site.url("/").into();
    props["method"] = "post".into();
    props["sendSingle"] = true.into();
    json!({"rest": props})
}

/// Sends two rows under `wrong`, which must fail with `expected`, and gets them delivered under `right`.
async fn check_sink(site: &Site, wrong: Json, expected: &str, right: Json) {
    let gateway = Gateway::forwarding(rest(site, wrong), json!({})).await;
    gateway.publish("in", numbered(0..2)).await;
    gateway.await_link("sink_rest_0", -1).await;
    let status = gateway.status("r").await.to_string();
    assert!(status.contains(expected), "{status}");
    gateway.rule("r", "SELECT * FROM input", rest(site, right), json!({})).await;
    assert_eq!(site.bodies(2).await, numbered(0..2));
}

#[tokio::test]
async fn a_sink_keeps_its_messages_until_it_can_trust_the_server() {
    let server = Identity::of("127.0.0.1");
    let misnamed = Identity::of("elsewhere");
    let trusting = |identity: &Identity| json!({"rootCARaw": raw(&identity.0)});
    check_sink(&site(&server, None).await, json!({}), "set `rootCaPath`", trusting(&server)).await;
    let lenient = json!({"insecureSkipVerify": true});
    check_sink(&site(&misnamed, None).await, trusting(&misnamed), "not valid for name", lenient).await;
}

#[tokio::test]
async fn a_sink_shows_its_own_certificate() {
    let server = Identity::of("127.0.0.1");
    let client = Identity::of("gateway");
    let anonymous = json!({"rootCARaw": raw(&server.0)});
    let known =
        json!({"rootCARaw": raw(&server.0), "certificationRaw": raw(&client.0), "privateKeyRaw": raw(&client.1)});
    // Whether the server's alert or its hanging up is noticed first varies, and so does the reason.
    check_sink(&site(&server, Some(&client)).await, anonymous, "running", known).await;
}

#[tokio::test]
async fn a_stream_reads_only_from_a_server_that_it_trusts() {
    let server = Identity::of("127.0.0.1");
    let gateway = Gateway::start().await;
    let site = site(&server, None).await;
    gateway.stream("httppull", "", json!({"url": site.url("/"), "interval": 0})).await;
    gateway.rule("r", "SELECT * FROM s", mqtt("out"), json!({})).await;
    assert!(gateway.errors(1).await[0].contains("set `rootCaPath`"));
    let trusting = json!({"url": site.url("/"), "interval": 0, "rootCARaw": raw(&server.0)});
    gateway.ok("PUT /metadata/sources/httppull/confKeys/k", trusting).await;
    gateway.post("/rules/r/restart").await;
    assert_eq!(gateway.output(1).await, numbered(0..1));
}

#[tokio::test]
async fn tls_properties_imply_tls_or_are_refused() {
    let server = Identity::of("127.0.0.1");
    let site = site(&server, None).await;
    let mut action = rest(&site, json!({"rootCARaw": raw(&server.0)}));
    action["rest"]["url"] = site.url("/").replace("https:", "http:").into();
    let gateway = Gateway::forwarding(action, json!({})).await;
    gateway.publish("in", numbered(0..1)).await;
    assert_eq!(site.bodies(1).await, numbered(0..1));

    let address = site.url("").replace("https://", "");
    let socket = json!({"addr": address, "path": "/socket", "rootCARaw": raw(&server.0)});
    gateway.rule("r", "SELECT * FROM input", json!({"websocket": socket}), json!({})).await;
    assert_eq!(site.calls(1).await, ["GET /socket"]);

    if cfg!(feature = "redis") {
        let redis = json!({"redis": {"addr": address, "key": "k", "rootCARaw": raw(&server.0)}});
        assert!(gateway.refusal_of("SELECT * FROM input", redis).await.contains("Redis is reached without TLS"));
    }
}

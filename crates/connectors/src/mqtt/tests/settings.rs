//! Properties: what is accepted, what is refused and what is warned of.

use super::*;
use crate::mqtt::server::Server;

fn built_in(listener: &str) -> Gateway {
    Gateway::new(DefaultBroker::BuiltIn { broker: new_broker(), address: Some(listener.parse().unwrap()) }, json!({}))
}

/// The error or the warnings, of a sink with these properties. Nothing is opened.
fn verdict(own: Json) -> String {
    let gateway = built_in("127.0.0.1:1883");
    let mut props = gateway.props(json!({"server": "broker.example", "topic": "a"}));
    props.overlay(own.as_object().unwrap());
    gateway.mqtt.sink_for(&mut props).map_or_else(|error| error.to_string(), |_| props.finish().join("; "))
}

#[test]
fn servers_are_read_as_users_write_them() {
    for (text, expected) in [
        ("tcp://Broker.example:1884/", "tcp://broker.example:1884"),
        ("mqtt://my_broker", "tcp://my_broker:1883"),
        (" 10.0.0.7:1885 ", "tcp://10.0.0.7:1885"),
        ("ssl://a", "ssl://a:8883"),
        ("MQTTS://a:1", "ssl://a:1"),
        ("tls://[::1]:2", "ssl://[::1]:2"),
        ("fe80::1", "tcp://[fe80::1]:1883"),
        ("tcp://pat:secret@a", "tcp://a:1883"),
    ] {
        assert_eq!(Server::parse(text).unwrap().to_string(), expected);
    }
    assert_eq!(Server::parse("pat:a%40b+c&=@a").unwrap().login, Some(("pat".into(), "a@b+c&=".into())));
    for bad in ["tcp://", "a:0", "a:70000", "a:b", "a/b", "[a]:1", "[::1]1", "http://a", "ws://a/b c"] {
        assert!(Server::parse(bad).is_err(), "{bad}");
    }
}

#[cfg(feature = "server")]
#[test]
fn a_websocket_s_path_is_kept_and_not_shown() {
    for (text, shown, path) in [
        ("ws://a", "ws://a:80", "/mqtt"),
        ("WSS://pat:secret@a/", "wss://a:443", "/"),
        ("ws://[::1]:9001/Ws?token=x", "ws://[::1]:9001", "/Ws?token=x"),
    ] {
        let server = Server::parse(text).unwrap();
        assert_eq!((server.to_string().as_str(), server.websocket_path.as_deref()), (shown, Some(path)));
    }
}

#[test]
fn only_the_listener_s_own_address_skips_the_socket() {
    for (listener, server, is_local) in [
        ("127.0.0.1:1883", "", true),
        ("127.0.0.1:1883", "tcp://localhost", true),
        ("0.0.0.0:1884", "[::1]:1884", true),
        ("10.0.0.7:1883", "10.0.0.7", true),
        ("10.0.0.7:1883", "127.0.0.1", false),
        ("127.0.0.1:1883", "127.0.0.1:1884", false),
        ("127.0.0.1:1883", "ssl://127.0.0.1:1883", false),
        ("0.0.0.0:1883", "broker.example", false),
    ] {
        let gateway = built_in(listener);
        let sink = gateway.mqtt.sink_for(&mut gateway.props(json!({"server": server, "topic": "a"}))).unwrap();
        assert_eq!((sink.is_local(), sink.writes_to_broker()), (is_local, is_local), "{listener} {server}");
        let source = gateway.source("a/+, b", &mut gateway.props(json!({ "server": server }))).unwrap();
        assert_eq!(source.broker_filters(), if is_local { &["a/+", "b"][..] } else { &[] });
    }
}

#[test]
fn what_ekuiper_s_users_write_is_accepted() {
    for version in [json!("3.1"), json!(3.1), json!("3.1.1"), json!("4"), json!(5)] {
        let props = json!({"protocolVersion": version, "clientId": "a", "qos": "2", "insecureSkipVerify": false});
        assert_eq!(verdict(props), "");
    }
}

#[test]
fn a_bad_or_useless_property_is_named() {
    for (props, expected) in [
        (json!({"topic": null}), "`topic` is missing"),
        (json!({"topic": "a/#"}), "only for subscribing"),
        (json!({"qos": 3}), "`qos` must be 0, 1 or 2"),
        (json!({"topic": "a\n"}), "`topic`: a topic or property cannot hold"),
        (json!({"maxInflight": 0}), "`maxInflight` must be from 1 to 65535"),
        (json!({"maxInflight": 5, "server": "localhost"}), "`maxInflight` has no effect"),
        (json!({"alpn": "a,,b"}), "`alpn` must be a protocol's name"),
        (json!({"willPayload": "gone"}), "set `willTopic`"),
        (json!({"willTopic": "a/{{.b}}"}), "cannot be a template"),
        (json!({"willTopic": "a", "willQos": 3}), "`willQos` must be 0, 1 or 2"),
        (json!({"willTopic": "a", "server": "localhost"}), "`willTopic` has no effect"),
        (json!({"protocolVersion": "6"}), "`protocolVersion` must be one of"),
        (json!({"keepAliveSeconds": 0}), "from 1 to 65535"),
        (json!({"clientid": "x".repeat(70_000)}), "`clientid` must be a string"),
        (json!({"protocolVersion": 5, "sessionExpiryIntervalSeconds": 1_u64 << 32}), "from 0 to 4294967295"),
        (json!({"properties": {"a": []}}), "`properties.a` must be a string"),
        (json!({"properties": {"a": "b"}}), "`properties` needs MQTT 5"),
        (json!({"sessionExpiryIntervalSeconds": 5}), "has no effect"),
        (json!({"enableClientSession": true}), "not a restart"),
        (json!({"server": "tcp://a", "insecureSkipVerify": true}), "does not start with ssl://"),
        (json!({"server": "localhost", "username": "pat"}), "`username` has no effect"),
        (json!({"rootCaPath": "/no/such/file"}), "`rootCaPath` (/no/such/file) cannot be read"),
        (json!({"rootCARaw": "bm90IFBFTQ=="}), "holds no PEM certificate"),
        (json!({"privateKeyPath": "key.pem"}), "go together"),
    ] {
        let verdict = verdict(props);
        assert!(verdict.contains(expected), "{verdict}");
    }
    let gateway = built_in("127.0.0.1:1883");
    for datasource in ["", " , ", "a/#/b", "$share/group", "$share//a"] {
        assert!(gateway.source(datasource, &mut Props::default()).is_err(), "{datasource}");
    }
    assert!(gateway.source("a", &mut gateway.props(json!({"eofMessage": "!"}))).is_err());
}

#[test]
fn a_secret_is_never_repeated() {
    for props in [
        json!({"username": "pat", "password": ["hunter2"]}),
        json!({"password": "hunter2"}),
        json!({"server": ["tcp://pat:hunter2@a"]}),
        json!({"server": "tcp://pat:hunter2@a:port"}),
        json!({"server": "pat:hunter2://@a"}),
        json!({"privateKeyRaw": {"key": "hunter2"}}),
        json!({"privateKeyPath": "-----BEGIN PRIVATE KEY----- hunter2"}),
    ] {
        let verdict = verdict(props);
        assert!(!verdict.is_empty() && !verdict.contains("hunter2"), "{verdict}");
    }
}

use serde_json::json;

use super::*;

fn read(files: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<EkuiperConfig, String> {
    let etc = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = etc.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    EkuiperConfig::read(
        etc.path(),
        &variables.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect(),
    )
    .map_err(|error| error.text())
}

#[test]
fn variables_lie_over_the_files() {
    let mqtt = "default:\n  server: tcp://127.0.0.1:1883\n  clientId: a\nPlant:\n  password: ${PLANT}\nidle:\n";
    let files = [
        ("mqtt_source.yaml", mqtt),
        ("sources/redisSub.yaml", "default:\n  db: 1\n"),
        (CONNECTION_FILE, "mqtt:\n  cloud:\n    server: tcp://cloud\n"),
    ];
    let variables = [
        ("PLANT", "a\"b"),
        ("MQTT_SOURCE__DEFAULT__CLIENTID", "007"),
        ("MQTT_SOURCE__DEFAULT__USERNAME", ""),
        ("MQTT_SOURCE__PLANT__QOS", "2"),
        ("REDISSUB__DEFAULT__CHANNELS", "[a, b]"),
        ("SQL__ERP__LOOKUP__CACHE", "TRUE"),
        ("CONNECTION__MQTT__CLOUD__USERNAME", "me"),
    ];
    let EkuiperConfig { presets, broker, warnings, .. } = read(&files, &variables).unwrap();
    let source = |connector, key| Json::from(presets.get(ConfKind::Sources, connector, key).cloned());
    assert_eq!(source("mqtt", "default"), json!({"server": "tcp://127.0.0.1:1883", "clientId": "007"}));
    assert_eq!(source("mqtt", "Plant"), json!({"password": "a\"b", "qos": 2}));
    assert_eq!(source("redisSub", "default"), json!({"db": 1, "channels": ["a", "b"]}));
    assert_eq!(source("sql", "erp"), json!({"lookup": {"cache": true}}));
    let cloud = Json::from(presets.get(ConfKind::Connections, "mqtt", "cloud").cloned());
    assert_eq!(cloud, json!({"server": "tcp://cloud", "username": "me"}));
    assert_eq!((broker, warnings), (None, vec![]));
}

#[test]
fn only_what_was_changed_in_the_server_file_counts() {
    let file = "basic:\n  restIp: 0.0.0.0\n  restPort: 9081\n  logLevel: warn\n  ignoreCase: false\n  maxAge: 48\n  port: 20498\n\
                rule:\n  qos: 1\n  checkpointInterval: 300s\n  restartStrategy:\n    attempts: 3\n\
                sink:\n  enableCache: false\n  maxDiskCache: 1024000\n";
    let ekuiper_config = read(&[("kuiper.yaml", file)], &[]).unwrap();
    assert_eq!(ekuiper_config.rest.address("127.0.0.1:9081"), "127.0.0.1:9081");
    assert_eq!(Json::from(ekuiper_config.settings), json!({"log": "warn"}));
    assert_eq!(Json::from(ekuiper_config.presets.options), json!({"qos": 1, "restartstrategy": {"attempts": 3}}));
    assert!(ekuiper_config.presets.sink.is_empty());
    assert_eq!(ekuiper_config.warnings, ["these settings of eKuiper's have no effect: basic.maxage"]);

    let variables = [
        ("KUIPER__BASIC__RESTPORT", "59720"),
        ("KUIPER__SOURCE__HTTPSERVERPORT", "59721"),
        ("KUIPER__BASIC__CONSOLELOG", "true"),
        ("KUIPER__BASIC__DEBUG", "true"),
        ("KUIPER__RULE__QOS", "0"),
        ("MQTT_SOURCE__DEFAULT__SERVER", "tcp://mosquitto:1883"),
    ];
    let ekuiper_config = read(&[("kuiper.yaml", file)], &variables).unwrap();
    assert_eq!(ekuiper_config.rest.address("0.0.0.0:9081"), "0.0.0.0:59720");
    assert_eq!(ekuiper_config.push.address("127.0.0.1:10081"), "127.0.0.1:59721");
    assert_eq!(
        (ekuiper_config.settings["log"].as_str(), ekuiper_config.presets.options.get("qos")),
        (Some("debug"), None)
    );
    assert_eq!(ekuiper_config.broker.as_deref(), Some("tcp://mosquitto:1883"));
}

#[test]
fn what_cannot_be_followed_is_named() {
    let refusal = |files: &[_], variables: &[_]| read(files, variables).unwrap_err();
    assert!(refusal(&[], &[("KUIPER__BASIC__IGNORECASE", "true")]).contains("`basic.ignoreCase` is not supported"));
    assert!(refusal(&[], &[("KUIPER__BASIC__RESTPORT", "90810")]).contains("below 65536"));
    assert!(refusal(&[("kuiper.yaml", "basic:\n  logLevel: loud")], &[]).contains("`basic.logLevel` must be"));
    assert!(refusal(&[], &[("MQTT_SOURCE__SERVER", "tcp://a")]).contains("`server` must be a section"));
    assert!(refusal(&[], &[("FILE__A__B", "1"), ("FILE__A__B__C", "1")]).contains("FILE__A__B__C"));
    assert!(refusal(&[("sources/file.yaml", "default:\n  path: ${DIR}")], &[]).contains("DIR is not set"));
    let variables = [("NEURON__DEFAULT__URL", "a"), ("CONNECTION__NNG__BUS__URL", "a"), ("ZMQ", "1")];
    let warnings = read(&[], &variables).unwrap().warnings;
    assert!(warnings.len() == 2 && warnings.iter().all(|it| it.contains("Neuron is not supported")), "{warnings:?}");
}

#[test]
fn authentication_and_tls_stay_on() {
    let file = "basic:\n  authentication: true\n  restTls:\n    certfile: /a.crt\n    keyfile: /a.key\n";
    let settings = read(&[("kuiper.yaml", file)], &[]).unwrap().settings;
    assert!(settings["jwt_keys"].as_str().unwrap().ends_with("mgmt"));
    assert_eq!((&settings["http_tls.cert"], &settings["http_tls.key"]), (&json!("/a.crt"), &json!("/a.key")));
}

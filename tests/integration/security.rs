//! Credentials and TLS, set up with the program's own commands.

use std::io::{Read, Write};
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value as Json, json};

use crate::client::Client;
use crate::server::{Server, outcome, wait_until};

fn run(server: &Server, line: &str) -> Result<String, String> {
    outcome(server.command(&line.split(' ').collect::<Vec<_>>()), "")
}

/// Writes `AUTHORITY.pem`, and for each name `NAME.pem` and `NAME.key`, which are for localhost.
fn issue(server: &Server, authority: &str, names: &[&str]) {
    let named = |name: &str| {
        let mut parameters = CertificateParams::new(["localhost".to_owned()]).unwrap();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters
    };
    let mut root = named(authority);
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    server.write(&format!("{authority}.pem"), &issuer.pem());
    for name in names {
        let key = KeyPair::generate().unwrap();
        server.write(&format!("{name}.pem"), &named(name).signed_by(&key, &issuer).unwrap().pem());
        server.write(&format!("{name}.key"), &key.serialize_pem());
    }
}

#[test]
fn a_token_that_the_command_made_opens_the_server_and_stays_out_of_its_json_log() {
    let mut server = Server::new(None);
    let made = server.command(&["token", "night shift", "--read-only"]).output().unwrap();
    let token = String::from_utf8(made.stderr).unwrap().split_whitespace().last().unwrap().to_owned();
    server.write("etc/brooklet.toml", &format!("log_format = 'json'{}", String::from_utf8(made.stdout).unwrap()));
    let admin: Json = serde_json::from_str(&run(&server, "token ci --json").unwrap()).unwrap();
    server.start_with(&[
        ("BROOKLET_API_TOKENS__CI__HASH", admin["hash"].as_str().unwrap()),
        ("BROOKLET_API_TOKENS__CI__ROLE", "admin"),
    ]);
    let ask = |token: &str| server.http("GET /whoami", &[("Authorization", &format!("Bearer {token}"))], &Json::Null);
    assert_eq!(ask(&token), (200, json!({"name": "night shift", "role": "read-only"})));
    assert_eq!(ask(admin["token"].as_str().unwrap()).1["role"], "admin");
    assert_eq!(ask(admin["hash"].as_str().unwrap()).0, 401);
    assert_eq!(ask(&format!("{token}x")).0, 401);
    let refusal = run(&server, &format!("rules --url 127.0.0.1:{}", server.http_port)).unwrap_err();
    assert!(refusal.contains("give `--token`") && !refusal.contains("[HIDDEN]"), "{refusal}");
    run(&server, &format!("backup archive --http 127.0.0.1:{}", server.http_port)).unwrap();

    let lines: Vec<Json> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["level"] == "WARN" && line["from"].is_string()), "{lines:?}");
    assert!(!server.log().contains(&token));
}

#[test]
fn sighup_reloads_tokens_and_users_unless_they_are_faulty_or_gone() {
    let mut server = Server::new(None);
    let [old, new] = ["old", "new"].map(|name| run(&server, &format!("token {name} --json")).unwrap());
    let [old, new] = [old, new].map(|made| serde_json::from_str::<Json>(&made).unwrap());
    let table = |it: &Json| format!("[api_tokens.{}]\nrole = 'admin'\nhash = {}\n", it["name"], it["hash"]);
    server.write("etc/brooklet.toml", &table(&old));
    server.start();
    let ask =
        |it: &Json| server.http("GET /whoami", &[("Authorization", it["token"].as_str().unwrap())], &Json::Null).0;
    let statuses = || [&old, &new].map(ask);
    assert_eq!(statuses(), [200, 401]);

    let user = outcome(server.command(&["user", "pump", "--publish", "a", "--rounds", "1"]), "pw\n").unwrap();
    server.write("etc/brooklet.toml", &(table(&new) + &user));
    assert!(server.reload().contains("reloaded"));
    assert_eq!(statuses(), [401, 200]);
    let mut anonymous = std::net::TcpStream::connect(("127.0.0.1", server.mqtt_port)).unwrap();
    anonymous.write_all(&brooklet_broker::testing::connect("a", brooklet_broker::testing::CLEAN, &[])).unwrap();
    let mut connack = [0; 4];
    anonymous.read_exact(&mut connack).unwrap();
    assert_eq!(connack[3], 5, "not authorized");

    for (settings, expected) in [
        ("[api_tokens".to_owned(), "brooklet.toml"),
        (String::new(), "`http` would be left without credentials"),
        (table(&old), "`mqtt_listen` would be left without credentials"),
    ] {
        server.write("etc/brooklet.toml", &settings);
        assert!(server.reload().contains("stay in use") && server.log().contains(expected), "{}", server.log());
        assert_eq!(statuses(), [401, 200]);
    }
    assert!(server.terminate().success());
}

#[test]
fn settings_that_would_leave_a_door_open_are_refused_before_anything_listens() {
    let server = Server::new(None);
    issue(&server, "ca", &["gateway", "other"]);
    // If a check were missing, the server would fail on this instead of listening.
    server.write("data", "not a folder");
    let token = format!("[api_tokens.a]\nhash = 'sha256:{}'", "0".repeat(64));
    let tls = "cert = 'gateway.pem'\nkey = 'gateway.key'";
    for (settings, expected) in [
        ("http = '0.0.0.0:0'".to_owned(), "add \"http\" to `allow_anonymous`"),
        ("http = '0.0.0.0:0'\nallow_anonymous = ['mqtt']".to_owned(), "add \"http\" to `allow_anonymous`"),
        (format!("http = '0.0.0.0:0'\n[http_tls]\n{tls}"), "`brooklet token NAME`"),
        (format!("mqtt_listen = '0.0.0.0:0'\n{token}"), "`brooklet user NAME`"),
        (format!("[mqtt_tls]\nlisten = '0.0.0.0:0'\n{tls}"), "`brooklet user NAME`"),
        (format!("allow_anonymous = ['http']\n{token}"), "remove one or the other"),
        ("[api_tokens.a]\nhash = 'brk_s3cret'".to_owned(), "never the token itself"),
        ("[mqtt.users.a]\npassword = 's3cret'".to_owned(), "`brooklet user NAME` makes one"),
        ("[mqtt.users.a]\npublish = ['a/#/b']".to_owned(), "must fill the last level"),
        ("[mqtt.users.a]".to_owned(), "could never log in"),
        ("broker = 'tcp://127.0.0.1:1'\n[mqtt.users.a]".to_owned(), "are for the built-in broker"),
        ("jwt_keys = 'etc'".to_owned(), "holds no RSA public key"),
        ("[http_tls]\nclient_ca = 'ca.pem'".to_owned(), "`http_tls.cert` is missing"),
        ("[http_tls]\ncert = 'gateway.pem'\nkey = 'other.key'".to_owned(), "does not go with the certificate"),
        (format!("http = '0.0.0.0:0'\nmqtt_listen = '0.0.0.0:0'\nallow_anonymous = ['mqtt']\n{token}"), "data"),
    ] {
        server.write("etc/brooklet.toml", &settings);
        let failure = run(&server, "serve").unwrap_err();
        assert!(failure.contains(expected) && !failure.contains("s3cret"), "{settings}: {failure}");
    }
}

#[test]
fn https_takes_client_certificates_and_a_renewed_one_of_its_own() {
    let mut server = Server::new(None);
    issue(&server, "ca", &["gateway", "operator"]);
    issue(&server, "other-ca", &["stranger"]);
    server.write("etc/brooklet.toml", "[http_tls]\ncert = 'gateway.pem'\nkey = 'gateway.key'\nclient_ca = 'ca.pem'");
    server.start();
    let port = server.http_port;
    let list = |rest: &str| run(&server, &format!("rules list --url https://localhost:{port} --ca-file {rest}"));
    let as_operator = "--cert-file operator.pem --key-file operator.key";
    list(&format!("ca.pem {as_operator}")).unwrap();
    assert!(list("ca.pem").unwrap_err().contains("missing_certificate"));
    list("ca.pem --cert-file stranger.pem --key-file stranger.key").unwrap_err();
    assert_eq!(server.http("GET /ping", &[], &Json::Null), (400, json!("this port takes TLS; use https://.\n")));
    for command in ["ping", "backup archive"] {
        run(&server, &format!("{command} --http 127.0.0.1:{port}")).unwrap();
    }

    server.write("gateway.key", "half written");
    list(&format!("ca.pem {as_operator}")).unwrap();
    run(&server, &format!("ping --http 127.0.0.1:{port}")).unwrap();
    std::fs::copy(server.path("stranger.pem"), server.path("gateway.pem")).unwrap();
    run(&server, &format!("ping --http 127.0.0.1:{port}")).unwrap_err();
    issue(&server, "new-ca", &["gateway"]);
    list(&format!("new-ca.pem {as_operator}")).unwrap();
}

/// Returns the port that takes TLS.
pub fn start_mqtt_tls(server: &mut Server, settings: &str) -> u16 {
    issue(server, "ca", &["gateway", "pump"]);
    let tls = "listen = '127.0.0.1:0'\ncert = 'gateway.pem'\nkey = 'gateway.key'\nclient_ca = 'ca.pem'";
    server.write("etc/brooklet.toml", &format!("[mqtt_tls]\n{tls}\n{settings}"));
    server.start();
    server.log().split_once("takes TLS on 127.0.0.1:").unwrap().1.lines().next().unwrap().parse().unwrap()
}

#[test]
fn large_messages_go_both_ways_over_tls_for_a_client_with_a_certificate() {
    let mut server = Server::new(None);
    let port = start_mqtt_tls(&mut server, "");
    let without = json!({"server": format!("ssl://localhost:{port}"), "rootCaPath": "ca.pem", "qos": 1});
    let refusal = server.http("POST /metadata/sources/connection/mqtt", &[], &without);
    assert_eq!(refusal.0, 400, "{}", refusal.1);

    let mut with = without;
    with["certificationPath"] = json!("pump.pem");
    with["privateKeyPath"] = json!("pump.key");
    server.sql(&format!("CREATE STREAM s () WITH (DATASOURCE='in', EXTRA='{with}')"));
    with["topic"] = json!("out");
    with["sendSingle"] = json!(true);
    server.rule("echo", "SELECT * FROM s", &json!({"mqtt": with}));
    let client = Client::subscribed(server.mqtt_port, "out");
    wait_until("the rule has subscribed", || server.ok("GET /broker", &Json::Null)["subscriptions"] == 2);
    let rows: Vec<_> = (0..30).map(|n| json!({"n": n, "filler": "x".repeat(n % 2 * 700_000)})).collect();
    client.publish("in", rows.clone(), false);
    assert!(client.payloads(rows.len()) == rows);
}

#[test]
#[ignore = "needs mosquitto_pub"]
fn mosquitto_s_client_logs_in_by_password_or_by_certificate() {
    let mut server = Server::new(None);
    let making = server.command(&["user", "valve", "--publish", "plant/%u", "--rounds", "10"]);
    let valve = outcome(making, "hunter2\r\n").unwrap();
    let settings = format!("client_cert_optional = true\n[mqtt.users.pump]\npublish = ['plant/%u']{valve}");
    let port = start_mqtt_tls(&mut server, &settings);
    let publish = |rest: &str| {
        let mut command = Command::new("mosquitto_pub");
        let line = format!("-h localhost -p {port} --cafile ca.pem -V 5 -q 1 -m x {rest}");
        command.args(line.split(' ')).current_dir(server.path(""));
        outcome(command, "")
    };
    publish("-u valve -P hunter2 -t plant/valve").unwrap();
    publish("--cert pump.pem --key pump.key -t plant/pump").unwrap();
    _ = publish("--cert pump.pem --key pump.key -t plant/valve");
    assert!(publish("-u valve -P hunter3 -t plant/valve").unwrap_err().contains("Bad User Name or Password"));
    assert!(publish("-t plant/valve").unwrap_err().contains("Not authorized"));
    let stats = server.ok("GET /broker", &Json::Null);
    assert_eq!((&stats["received"], &stats["dropped"]["notAuthorized"]), (&json!(2), &json!(1)));
    assert!(!server.log().contains("hunter"));
}

#[test]
fn the_push_listener_takes_push_tokens_and_stays_closed_where_it_would_be_open_to_all() {
    let mut server = Server::new(None);
    server.write("rules/a.sql", "CREATE STREAM s () WITH (TYPE='httppush', DATASOURCE='/in')");
    server.write("rules/a.json", r#"{"id": "r", "sql": "SELECT * FROM s", "actions": [{"nop": {}}]}"#);
    let make = |line: &str| serde_json::from_str::<Json>(&run(&server, line).unwrap()).unwrap();
    let tokens = [make("token pump --push --json"), make("token wall --read-only --json")];
    let table = |it: &Json| format!("[api_tokens.{}]\nrole = {}\nhash = {}\n", it["name"], it["role"], it["hash"]);
    let push = |server: &Server, token: &Json| {
        wait_until("it listens", || server.log().contains("the push listener takes HTTP at "));
        let address =
            server.log().split_once("the push listener takes HTTP at ").unwrap().1.lines().next().unwrap().to_owned();
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let request =
            agent.post(format!("http://{address}/in")).header("Authorization", token.as_str().unwrap_or_default());
        request.send("{}").unwrap().status().as_u16()
    };
    let settings = format!("push_listen = '127.0.0.1:0'\n{}", tokens.iter().map(table).collect::<String>());
    server.write("etc/brooklet.toml", &settings);
    server.start();
    assert_eq!([&tokens[0]["token"], &tokens[1]["token"], &Json::Null].map(|it| push(&server, it)), [200, 403, 401]);
    server.kill();
    server.start_with(&[("BROOKLET_ALLOW_ANONYMOUS", "push")]);
    assert_eq!(push(&server, &Json::Null), 200);
    server.kill();

    server.write("etc/brooklet.toml", "push_listen = '0.0.0.0:0'");
    server.start();
    wait_until("the rule says why", || server.status("r").to_string().contains("`brooklet token NAME --push`"));
    assert!(!server.log().contains("the push listener takes HTTP at "));
}

use serde_json::{Value as Json, json};

use super::*;

fn restore_text(new: &str, old: &str) -> Result<String, UnknownSecret> {
    restore_statement(new, old, Datasource::Plain).map(Into::into)
}

#[test]
fn secrets_are_hidden_wherever_they_stand_and_come_back() {
    for (text, expected) in [
        (r"USER 'a' PASSWORD 'it''s \' )' DB 'b'", "USER 'a' PASSWORD '[HIDDEN]' DB 'b'"),
        ("passwrod = \"never closed", "passwrod = \"[HIDDEN]"),
        ("(PASSWORD'x' password /* new */ 'y'", "(PASSWORD'[HIDDEN]' password /* new */ '[HIDDEN]'"),
        ("'password' 'x'", "'password' '[HIDDEN]'"),
        ("TABLE 'passwords' DB 'b'", "TABLE 'passwords' DB 'b'"),
        ("'mysql://a:two words, it''s@host' DB 'a@b'", "'mysql://a:[HIDDEN]@host' DB 'a@b'"),
        ("URL 'https://me@h:1/a?key=k' DB 'b'", "URL 'https://[HIDDEN]@h:1/[HIDDEN]' DB 'b'"),
        ("PASSWORD '${PW}' URL '${BASE}/hook'", "PASSWORD '${PW}' URL '${BASE}/[HIDDEN]'"),
        ("PASSWORD '' PATH 'p'", "PASSWORD '' PATH 'p'"),
        ("'mysql://a:p@ss/w@host/db'", "'mysql://a:[HIDDEN]@host/db'"),
        ("pump:s3cret@10.0.0.5:1883", "pump:[HIDDEN]@10.0.0.5:1883"),
        ("'http://host:80/p?page=2&api_key=abc'", "'http://host:80/p?page=2&api_key=[HIDDEN]'"),
        ("client_secret=a&scope=b&password=c", "client_secret=[HIDDEN]&scope=b&password=[HIDDEN]"),
        ("host=h password=p dbname=d", "host=h password=[HIDDEN] dbname=d"),
        (
            "HEADERS(Authorization 'Bearer )' 'X-Id' 'b') DB 'c'",
            "HEADERS(Authorization '[HIDDEN]' 'X-Id' '[HIDDEN]') DB 'c'",
        ),
        (r#"EXTRA="{\"password\": \"x\\\"y\"}""#, r#"EXTRA="{\"password\": \"[HIDDEN]\"}""#),
        (r#"{"access_token": "x\"y", "a": "b"}"#, r#"{"access_token": "[HIDDEN]", "a": "b"}"#),
        (r#"{"token": "{{.token}}"}"#, r#"{"token": "{{.token}}"}"#),
    ] {
        assert_eq!(hide_in_statement(text, Datasource::Plain), expected);
        assert_eq!(hide_in_statement(expected, Datasource::Plain), expected);
        assert_eq!(restore_text(expected, text).as_deref(), Ok(text));
        assert_eq!(blank_secrets(text).len(), text.len());
    }
    assert_eq!(hide_secrets("PASSWORD 1234)"), "PASSWORD [HIDDEN])");
}

#[test]
fn an_edited_text_keeps_its_secrets_unless_it_is_unclear_which() {
    let old = "URL 'http://a:one@h/?key=two' PASSWORD 'three'";
    let restored = restore_text("password  '[HIDDEN]' DB '[HIDDEN]' URL 'http://[HIDDEN]@h/v2?key=new'", old);
    assert_eq!(restored.as_deref(), Ok("password  'three' DB '[HIDDEN]' URL 'http://a:one@h/v2?key=new'"));
    for new in ["'http://b:[HIDDEN]@h'", "PASSWORD '[HIDDEN]4'", "PASSWORD \"[HIDDEN]\""] {
        assert_eq!(restore_text(new, old), Err(UnknownSecret), "{new}");
    }
    assert_eq!(restore_text("PASSWORD '[HIDDEN]'", "PASSWORD 'a' PASSWORD 'b'"), Err(UnknownSecret));
}

#[test]
fn properties_are_hidden_by_their_names() {
    let props = |secret: &str, number: Json| {
        json!({
            "server": format!("tcp://{secret}@h"), "PassWord": number, "privateKeyRaw": secret, "privateKeyPath": "k.pem",
            "key": "id", "token": "", "headers": {"X-Mine": secret, "Content-Type": "text/csv", "X-Row": "{{.id}}"},
            "oauth": {"access": {"url": format!("http://h/{secret}"), "body": secret, "expire": "3600"}},
        })
    };
    let real = props("s3cret", json!(1234));
    let mut shown = props(HIDDEN, json!(HIDDEN));
    assert_eq!(hide_value("", &real), shown);
    assert_eq!(restore_value(&mut shown.clone(), &Json::Null), Err(UnknownSecret));
    assert_eq!((restore_value(&mut shown, &real), shown), (Ok(()), real));
}

#[test]
fn an_excerpt_loses_the_secret_properties_however_deep_in_strings_they_lie() {
    let props = |secret: &str| {
        let headers = json!({"Accept": "text/csv", "X-Key": secret, "X-Row": "{{.id}}"});
        json!({"headers": headers, "oauth": {"access": {"body": secret}}, "pasword": secret, "topic": "a/{{.b}}"})
    };
    let quoted = |text: String, depth| (0..depth).fold(text, |text, _| json!(text).to_string());
    for depth in 0..3 {
        let written = |secret: &str| quoted(props(secret).to_string(), depth);
        for secret in ["s3cret", "é\"}s3cret\\"] {
            let stars = "*".repeat((written(secret).len() - written("").len()) / 3);
            assert_eq!(blank_secrets(&written(secret)), written(&stars));
        }
    }
    assert_eq!(blank_secrets("{\"pwd\": 1234, \"pass\": \"cut\n\"a\": 1"), "{\"pwd\": ****, \"pass\": \"***\n\"a\": 1");
}

#[test]
fn an_action_never_gets_the_password_of_another() {
    let action = |server: &str, topic: &str, password: &str| json!({"mqtt": {"server": server, "topic": topic, "password": password}});
    let check = |new: &[(&str, &str)], old: &[Json]| {
        let mut new: Json = new.iter().map(|(server, topic)| action(server, topic, HIDDEN)).collect();
        restore_value(&mut new, &old.into()).ok()?;
        Some(new.as_array()?.iter().filter_map(|it| it["mqtt"]["password"].as_str()).collect::<String>())
    };
    let old = [json!({"log": {}}), action("a", "t", "A"), action("b", "u", "B")];
    assert_eq!(check(&[("b", "u"), ("a", "t")], &old).as_deref(), Some("BA"));
    assert_eq!(check(&[("b", "t"), ("b", "v"), ("a", "u")], &old).as_deref(), Some("BBA"));
    assert_eq!(check(&[("c", "u")], &old), None);
    assert_eq!(check(&[("c", "t")], &old[..2]).as_deref(), Some("A"));
    assert_eq!(check(&[("a", "t"), ("c", "t")], &old[..2]), None);
    let twins = [action("a", "t", "A"), action("a", "t", "B")];
    assert_eq!(check(&[("a", "t"), ("a", "t")], &twins).as_deref(), Some("AB"));
    assert_eq!(check(&[("a", "t")], &twins), None);
}

#[test]
fn a_url_shows_its_scheme_host_and_port_and_comes_back() {
    for (url, expected) in [
        ("https://hooks.example/services/T0/B0/x", "https://hooks.example/[HIDDEN]"),
        ("http://h:8086?u=a&p=b", "http://h:8086?[HIDDEN]"),
        ("http://token:@[::1]:80/", "http://[HIDDEN]@[::1]:80/"),
        ("https://h/hook/a@b/c", "https://h/[HIDDEN]"),
        ("postgres://u:it's@h:5432/plant", "postgres://[HIDDEN]@h:5432/[HIDDEN]"),
        ("mysql://u:12/34@h/plant", "mysql://[HIDDEN]"),
        ("http://u:a#b@h/x", "http://[HIDDEN]"),
        ("pump:x@10.0.0.5:1883", "[HIDDEN]@10.0.0.5:1883"),
        ("nats://a:1,nats://b:2", "nats://a:1,nats://b:2"),
        ("sqlite://plant.db", "sqlite://plant.db"),
        ("rtu:///dev/ttyUSB0?baudRate=19200", "rtu:///dev/ttyUSB0?baudRate=19200"),
        ("http://{{.host}}:80/key/{{.id}}", "http://{{.host}}:80/[HIDDEN]"),
        (r#"{{printf "http://h/key/%s" .id}}"#, "[HIDDEN]"),
        ("http://${HOST}/key/${HOOK}", "http://${HOST}/[HIDDEN]/${HOOK}"),
        ("${URL:-http://h/key}", "${URL:-http://h/[HIDDEN]}"),
    ] {
        let real = json!({"url": url});
        let mut shown = hide_value("", &real);
        assert_eq!(shown["url"], expected);
        assert_eq!(restore_value(&mut shown.clone(), &Json::Null).is_ok(), url == expected, "{url}");
        assert_eq!((restore_value(&mut shown, &real), shown), (Ok(()), real));
    }
    let message = "cannot call http://h:1/a/b, nor 'postgres://u:a'b@h/d'; start with http:// or tcp://h:1.";
    let expected =
        "cannot call http://h:1/[HIDDEN], nor 'postgres://[HIDDEN]@h/[HIDDEN]'; start with http:// or tcp://h:1.";
    assert_eq!(hide_secrets(message), expected);
}

#[test]
fn the_path_of_a_url_is_hidden_where_it_has_a_property_of_its_own() {
    let props = |path: &str| {
        json!([
            {"websocket": {"addr": "h:1", "path": path}},
            {"nodeType": "httppull", "props": {"datasource": path, "extra": json!({"url": format!("http://h{path}")}).to_string()}},
            {"file": {"path": "/data/out"}},
        ])
    };
    let mut shown = hide_value("", &props("/key"));
    assert_eq!(shown, props("/[HIDDEN]"));
    assert_eq!((restore_value(&mut shown, &props("/key")), shown), (Ok(()), props("/key")));
}

#[test]
fn webhooks_on_one_server_keep_their_own_paths_through_an_edit() {
    let hook = |path: &str, method: &str| json!({"rest": {"url": format!("http://h/{path}"), "method": method}});
    let old = json!([hook("a", "post"), hook("b", "post"), hook("c", "put")]);
    let check = |mut new: Json| restore_value(&mut new, &old).ok().map(|()| new);
    let edited = |[a, b, c]: [&str; 3]| json!([{"log": {}}, hook(a, "post"), hook(b, "patch"), hook(c, "put")]);
    assert_eq!(check(edited([HIDDEN; 3])), Some(edited(["a", "b", "c"])));
    assert_eq!(check(json!([hook(HIDDEN, "put")])), Some(json!([hook("c", "put")])));
    assert_eq!(check(json!([hook(HIDDEN, "post")])), None);
}

#[test]
fn a_known_secret_is_removed_in_each_form_in_which_it_is_repeated() {
    let known = KnownSecrets::default();
    let headers = json!({"Authorization": "Bearer t0ken-123456", "X-Site": "north"});
    known.add_props(
        &json!({"password": "a/b \"c\"", "pwd": "pump", "url": "http://h/hooks/X9y8Z7w6", "headers": headers}),
    );
    known.add_variable("SITE", "Tromsø");
    for (message, expected) in [
        (r#"a/b "c", a\/b \"c\", a%2Fb+%22c%22"#, "[HIDDEN], [HIDDEN], [HIDDEN]"),
        ("bad t0ken-123456 for north, in Tromsø", "bad [HIDDEN] for north, in ${SITE}"),
        ("no X9y8Z7w6 at /hooks/X9y8Z7w6", "no [HIDDEN] at /[HIDDEN]"),
        ("pump, but not pumps", "[HIDDEN], but not pumps"),
        ("`bad t0ken-12…` is cut", "`bad [HIDDEN]…` is cut"),
    ] {
        assert_eq!(known.redact(message), expected);
    }
}

#[test]
fn a_row_keeps_the_value_of_a_variable_unless_that_is_a_secret() {
    let known = KnownSecrets::default();
    known.add_variable("SITE", "north");
    known.add_variable("WORD", "hunter2");
    known.add_props(&json!({"password": "hunter2"}));
    let mut row = json!({"site": "north", "replies": ["bad hunter2"]});
    known.remove_from_row(&mut row);
    assert_eq!(row, json!({"site": "north", "replies": ["bad ${WORD}"]}));
}

#[test]
fn a_secret_is_removed_however_often_it_has_been_quoted() {
    let secret = "SEKq\"u'o\\te";
    let known = KnownSecrets::default();
    known.add_variable("WORD", secret);
    let in_json = |text: &str| json!(text).to_string();
    let twice = in_json(&in_json(secret));
    for message in [format!("{:?}", in_json(secret)), format!("{twice:?}"), twice.escape_debug().to_string(), twice] {
        let shown = known.redact(&message);
        assert_eq!(shown.trim_matches(['"', '\\']), "${WORD}", "{message}");
    }
}

#[test]
fn an_excerpt_keeps_nothing_of_a_secret_that_it_cuts_and_its_error_keeps_its_cause() {
    let known = KnownSecrets::default();
    let secret = "QZJXKWV-123456";
    known.add(secret);
    let padding = "x".repeat(40);
    for length in 1..secret.len() {
        let shown = known.redact(&format!("cannot read `{padding}{}…`: no JSON", &secret[..length]));
        assert!(!shown.contains('Q') && shown.ends_with("…`: no JSON"), "{shown}");
        assert_eq!(known.redact(&shown), shown);
    }
    assert_eq!(known.redact("write `FILE(…)`"), "write `FILE(…)`");
    for (start, hidden) in [(r#"{"password":"ab"#, r#"{"password":"[HIDDEN]"#), ("<token>ab", "<token>[HIDDEN]")] {
        let message = |excerpt: &str| format!("`{excerpt}…` is not delivered: the server answers 400");
        assert_eq!(hide_secrets(&message(start)), message(hidden));
    }
}

#[test]
fn a_body_loses_its_secrets_as_xml_as_json_and_as_a_form() {
    let props = |secret: &str| {
        json!([
            {"dataTemplate": format!("<a><password>{secret}</password><id>7</id><token>{{{{.t}}}}</token></a>")},
            {"dataTemplate": format!(r#"<w:Password Type="text"><![CDATA[{secret}]]></w:Password>"#)},
            {"dataTemplate": format!(r#"<login user="me" apiKey="{secret}"/>"#)},
            {"dataTemplate": format!(r#"{{"routing_key":"{secret}","dedup_key":"pump"}}"#)},
            {"body": {"event": {"routing_key": secret, "key": "temp"}}},
            {"formData": {"key": secret, "site": "north"}, "key": "id"},
        ])
    };
    let mut shown = hide_value("", &props("s3cret"));
    assert_eq!(shown, props(HIDDEN));
    assert_eq!((restore_value(&mut shown, &props("s3cret")), shown), (Ok(()), props("s3cret")));
}

use serde_json::{Value as Json, json};

use super::*;

#[test]
fn secrets_are_hidden_wherever_they_stand_and_come_back() {
    for (text, expected) in [
        (r"USER 'a' PASSWORD 'it''s \' )' DB 'b'", "USER 'a' PASSWORD '[HIDDEN]' DB 'b'"),
        ("passwrod = \"never closed", "passwrod = \"[HIDDEN]"),
        ("(PASSWORD'x' password /* new */ 'y'", "(PASSWORD'[HIDDEN]' password /* new */ '[HIDDEN]'"),
        ("'password' 'x'", "'password' '[HIDDEN]'"),
        ("TABLE 'passwords' DB 'b'", "TABLE 'passwords' DB 'b'"),
        ("'mysql://a:two words, it''s@host' DB 'a@b'", "'mysql://a:[HIDDEN]@host' DB 'a@b'"),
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
        assert_eq!(hide_secrets(text), expected);
        assert_eq!(hide_secrets(expected), expected);
        assert_eq!(restore_text(expected, text).as_deref(), Ok(text));
        assert_eq!(blank_secrets(text).len(), text.len());
    }
    assert_eq!(hide_secrets("PASSWORD 1234)"), "PASSWORD [HIDDEN])");
}

#[test]
fn an_edited_text_keeps_its_secrets_unless_it_is_unclear_which() {
    let old = "URL 'http://a:one@h/?key=two' PASSWORD 'three'";
    let restored = restore_text("password  '[HIDDEN]' DB '[HIDDEN]' URL 'http://a:[HIDDEN]@h/v2?key=new'", old);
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
            "server": format!("tcp://a:{secret}@h"), "PassWord": number, "privateKeyRaw": secret, "privateKeyPath": "k.pem",
            "key": "id", "token": "", "headers": {"X-Mine": secret, "Content-Type": "text/csv", "X-Row": "{{.id}}"},
            "oauth": {"access": {"url": "http://h/token", "body": secret, "expire": "3600"}},
        })
    };
    let (real, mut shown) = (props("s3cret", json!(1234)), props(HIDDEN, json!(HIDDEN)));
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

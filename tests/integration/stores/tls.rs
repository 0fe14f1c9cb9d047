//! TLS to real databases.

use serde_json::{Value as Json, json};

use super::database::Database;
use crate::server::Server;
use crate::servers::Product;

fn check(product: Product, authority_option: &str) {
    let gateway = Server::started(None);
    let mut database = Database::start(Some(product), &gateway);
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    gateway.write("own.pem", &own.cert.pem());
    gateway.write("other.pem", &other.cert.pem());
    let url = database.url();
    let separator = if url.contains('?') { '&' } else { '?' };
    // An authority in the URL, and one in a property.
    let attempts = |authority: &str| -> [(u16, Json); 2] {
        let in_url = json!({"dburl": format!("{url}{separator}{authority_option}={authority}")});
        [in_url, json!({"dburl": url, "rootCaPath": authority})]
            .map(|props| gateway.http("POST /metadata/sinks/connection/sql", &[], &props))
    };
    for (status, reply) in attempts("own.pem") {
        assert!(status == 400 && reply.to_string().contains("TLS"), "a server without TLS is taken: {reply}");
    }
    let Database::Served(_, server) = &mut database else { unreachable!() };
    server.offer_tls(&own.cert.pem(), &own.signing_key.serialize_pem());
    for (status, reply) in attempts("other.pem") {
        assert!(status == 400 && reply.to_string().contains("certificate"), "a stranger is taken: {reply}");
    }
    for (status, reply) in attempts("own.pem") {
        assert_eq!(status, 200, "{reply}");
    }
    // The certificate does not have this name.
    let by_name = url.replace("127.0.0.1", "localhost");
    for (mode, authority, expected) in [("require", "own", 200), ("require", "other", 400), ("prefer", "own", 400)] {
        let props = json!({"dburl": format!("{by_name}{separator}sslmode={mode}&{authority_option}={authority}.pem")});
        let (status, reply) = gateway.http("POST /metadata/sinks/connection/sql", &[], &props);
        assert_eq!(status, expected, "{mode} {authority}: {reply}");
    }
}

#[test]
#[ignore = "needs postgresql"]
fn postgres_is_checked_against_a_given_authority() {
    check(Product::Postgres, "sslrootcert");
}

#[test]
#[ignore = "needs mariadb-server"]
fn mariadb_is_checked_against_a_given_authority() {
    check(Product::MariaDb, "ssl-ca");
}

//! Joins orders with a mutable stream as it is now, and with a dictionary over a file.

use brooklet::{BoxError, Engine};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("customers.csv"), "id,city\nc1,Oslo\nc2,Lyon\n")?;

    let engine = Engine::open(folder.path()).await?;
    engine
        .execute(
            "CREATE STREAM orders (id string, product_id string, customer_id string);
             CREATE MUTABLE STREAM products (id string, name string) PRIMARY KEY id;
             INSERT INTO products (id, name) VALUES ('p1', 'valve');
             CREATE DICTIONARY customers (id string, city string) PRIMARY KEY id
             SOURCE(FILE(PATH 'customers.csv' FORMAT 'CSVWithNames'))
             LAYOUT(complex_key_hashed()) LIFETIME(300)",
        )
        .await?;
    let sql = "SELECT orders.id, name, city FROM orders
               JOIN table(products) ON orders.product_id = products.id
               JOIN customers ON orders.customer_id = customers.id
               SETTINGS join_algorithm = 'direct'";
    engine.create_rule(json!({"id": "enrich", "sql": sql, "actions": [{"memory": {"topic": "enriched"}}]})).await?;
    let mut enriched = engine.subscribe("enriched")?;

    engine.publish("orders", json!({"id": "o1", "product_id": "p1", "customer_id": "c1"})).await?;
    let before = enriched.recv().await;

    engine.execute("UPDATE products SET name = 'gate valve' WHERE id = 'p1'").await?;
    engine.publish("orders", json!({"id": "o2", "product_id": "p1", "customer_id": "c2"})).await?;
    let rows = json!([before, enriched.recv().await]);
    let expected =
        json!([{"id": "o1", "name": "valve", "city": "Oslo"}, {"id": "o2", "name": "gate valve", "city": "Lyon"}]);
    assert_eq!(rows, expected);

    println!("{rows}");
    Ok(engine.shutdown().await?)
}

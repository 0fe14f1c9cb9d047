use brooklet_core::data::{Batch, Envelope, EventRef};
use brooklet_core::settings::Limits;
use brooklet_sql::{self as sql, Statement};
use expect_test::{Expect, expect};

use crate::testing::World;
use crate::{Catalog, PlanError, PlanOptions, plan_delete, plan_query, plan_update, rows_of_insert};

const DDL: &str = "
    CREATE TABLE t (id BIGINT, site STRING DEFAULT 'yard', v FLOAT) WITH (TYPE='memory', KEY='id');
    CREATE TABLE u () WITH (TYPE='memory', KEY='site')";

fn execute(world: &World, text: &str) -> Result<String, PlanError> {
    let options = PlanOptions { limits: Limits { query_rows: 3, ..Limits::default() }, ..PlanOptions::default() };
    let relation = |name: &sql::Name| world.relation(&name.text).unwrap();
    let (name, mut change) = match sql::parse(text, &options.limits)?.remove(0).statement {
        Statement::Insert(insert) => {
            let rows = rows_of_insert(&insert, &relation(&insert.table), &options)?;
            world.tables[&insert.table.text].insert_all(&rows).map_err(PlanError::new)?;
            return Ok(format!("{} inserted", rows.len()));
        }
        Statement::Select(select) => {
            let query = plan_query(&select, world, &options)?;
            let mut rows = Batch::default();
            let add = |row: brooklet_core::data::RowRef<'_>| rows.push(EventRef { row, envelope: Envelope::at(0) });
            world.tables[&query.table.name].select(query.equalities(), add).unwrap();
            let answer: serde_json::Value =
                query.run(&rows, 0, |_| Ok(None))?.iter().map(|row| row.view().to_json()).collect();
            return Ok(format!("{answer}, {} read", rows.row_count()));
        }
        Statement::Update(it) => (it.table.text.clone(), plan_update(&it, &relation(&it.table), &options)?),
        Statement::Delete(it) => (it.table.text.clone(), plan_delete(&it, &relation(&it.table), &options)?),
        other => panic!("{other:?}"),
    };
    let equalities = change.equalities().to_vec();
    let changed = world.tables[&name].modify(&equalities, |row| change.apply(row)).map_err(PlanError::new)?;
    Ok(format!("{changed} changed, {} indexed", equalities.len()))
}

fn check(statements: &str, expected: Expect) {
    let world = World::new(DDL).unwrap();
    let outcome = |text| format!("{text}\n    {}\n", execute(&world, text).unwrap_or_else(|error| error.to_string()));
    expected
        .assert_eq(&statements.lines().map(str::trim).filter(|line| !line.is_empty()).map(outcome).collect::<String>());
}

#[test]
fn tables_are_changed_and_read_in_sql() {
    check(
        r#"
        SELECT count(*) AS n FROM t
        INSERT INTO t VALUES (1, 'a', 1), ('2', 'a', 2.5), (3, 'b', -1)
        INSERT INTO t (id) VALUES (2 + 2)
        INSERT INTO u (site, n) VALUES ('a', 7), ('it''s \\ "x"', 1)
        UPDATE t SET v = v * 2, site = upper(site) WHERE id = 3 AND v < 0
        UPDATE u SET half = n / 2, n = 0
        SELECT * FROM u ORDER BY site
        SELECT * FROM t WHERE id > 1 ORDER BY v DESC
        SELECT id, half FROM t JOIN u ON t.site = u.site WHERE t.id = 2
        SELECT site, count(*) AS n, sum(v) AS total FROM t GROUP BY site HAVING total > -9 ORDER BY n DESC
        SELECT count(*) AS n FROM t JOIN u ON id = u.site
        SELECT id FROM t
        DELETE FROM t WHERE site = 'a'
        SELECT id FROM t ORDER BY id LIMIT 1"#,
        expect![[r#"
            SELECT count(*) AS n FROM t
                [{"n":0}], 0 read
            INSERT INTO t VALUES (1, 'a', 1), ('2', 'a', 2.5), (3, 'b', -1)
                3 inserted
            INSERT INTO t (id) VALUES (2 + 2)
                1 inserted
            INSERT INTO u (site, n) VALUES ('a', 7), ('it''s \\ "x"', 1)
                2 inserted
            UPDATE t SET v = v * 2, site = upper(site) WHERE id = 3 AND v < 0
                1 changed, 1 indexed
            UPDATE u SET half = n / 2, n = 0
                2 changed, 0 indexed
            SELECT * FROM u ORDER BY site
                [{"half":3.5,"n":0,"site":"a"},{"half":0.5,"n":0,"site":"it's \\ \"x\""}], 2 read
            SELECT * FROM t WHERE id > 1 ORDER BY v DESC
                [{"id":2,"site":"a","v":2.5},{"id":3,"site":"B","v":-2},{"id":4,"site":"yard"}], 4 read
            SELECT id, half FROM t JOIN u ON t.site = u.site WHERE t.id = 2
                [{"half":3.5,"id":2}], 1 read
            SELECT site, count(*) AS n, sum(v) AS total FROM t GROUP BY site HAVING total > -9 ORDER BY n DESC
                [{"n":2,"site":"a","total":3.5},{"n":1,"site":"B","total":-2}], 4 read
            SELECT count(*) AS n FROM t JOIN u ON id = u.site
                [{"n":0}], 4 read
            SELECT id FROM t
                the answer has more rows than limits.query_rows (3); add WHERE or LIMIT
            DELETE FROM t WHERE site = 'a'
                2 changed, 1 indexed
            SELECT id FROM t ORDER BY id LIMIT 1
                [{"id":3}], 2 read
        "#]],
    );
}

#[test]
fn bad_statements_are_refused() {
    check(
        "
        INSERT INTO u VALUES (1)
        INSERT INTO t (id, stie) VALUES (1, 'a')
        INSERT INTO t (id, id) VALUES (1, 2)
        INSERT INTO t (id) VALUES (1, 2)
        INSERT INTO t (id) VALUES (2.5)
        INSERT INTO t (id, v) VALUES (1, 'warm')
        INSERT INTO t (id, site) VALUES (1, yard)
        UPDATE t SET v = lag(v)
        UPDATE t SET v = max(v)
        DELETE FROM demo
        SELECT * FROM demo
        SELECT * FROM t GROUP BY COUNTWINDOW(2)",
        expect![[r#"
            INSERT INTO u VALUES (1)
                `u` declares no columns, so name them: INSERT INTO u (a, b) VALUES …
            INSERT INTO t (id, stie) VALUES (1, 'a')
                there is no column `stie` in `t`; did you mean `site`?
            INSERT INTO t (id, id) VALUES (1, 2)
                the column `id` is named twice
            INSERT INTO t (id) VALUES (1, 2)
                each row needs a value for each column: 1, not 2
            INSERT INTO t (id) VALUES (2.5)
                column `id`: a number (2.5) is not a bigint; round or cast it
            INSERT INTO t (id, v) VALUES (1, 'warm')
                column `v`: a string ("warm") is not a float
            INSERT INTO t (id, site) VALUES (1, yard)
                there is no row to read `yard` from; a string needs quotes
            UPDATE t SET v = lag(v)
                `lag(v)` cannot stand in SET
            UPDATE t SET v = max(v)
                max() cannot stand in SET
            DELETE FROM demo
                `demo` keeps no rows to change; only a table with a KEY does
            SELECT * FROM demo
                `demo` keeps no rows to query; create a rule that reads it, or query a table that has a KEY
            SELECT * FROM t GROUP BY COUNTWINDOW(2)
                a query over a table cannot have a window; remove it
        "#]],
    );
}

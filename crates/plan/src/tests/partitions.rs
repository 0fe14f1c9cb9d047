use expect_test::expect;

use super::{check_each, transcript};

const DDL: &str = r#"
    CREATE STREAM readings () WITH (PARTITION_KEY="device");
    CREATE STREAM doors () WITH (PARTITION_KEY="unit");
    CREATE STREAM relayed () WITH (TYPE="memory", DATASOURCE="relayed", PARTITION_KEY="device");
    CREATE TABLE assets () WITH (TYPE="memory", DATASOURCE="assets", KEY="id")"#;

#[test]
fn the_shares_together_give_what_one_node_does() {
    let row = |n: u32| {
        let device = n % 7;
        let ts = 1000 + n * 10;
        format!("at {ts}\nreadings {{\"device\": \"d{device}\", \"ts\": {ts}, \"temp\": {}}}\n", n * 5 % 11)
            + &format!("doors {{\"unit\": \"d{}\", \"ts\": {ts}}}\n", n % 5)
    };
    let assets = (0..9).map(|n| format!("assets {{\"id\": \"d{n}\", \"site\": {}}}\n", n % 2));
    let script = assets.chain((0..60).map(row)).collect::<String>() + "at 9000\nend streams";
    for sql in [
        "SELECT temp FROM readings WHERE temp > 3",
        "SELECT device, avg(temp) FROM readings GROUP BY device, TUMBLINGWINDOW(ms, 200)",
        "SELECT device AS d, max(temp) FROM readings GROUP BY d, HOPPINGWINDOW(ms, 200, 100)",
        "SELECT sum(temp) FROM readings GROUP BY COUNTWINDOW(3) OVER (PARTITION BY device)",
        "SELECT device, lag(temp) OVER (PARTITION BY device) FROM readings",
        "SELECT a.id, count(*) FROM readings r JOIN assets a ON r.device = a.id GROUP BY a.id, TUMBLINGWINDOW(ms, 300)",
        "SELECT r.ts, d.ts AS opened FROM readings r LEFT JOIN doors d ON r.device = d.unit WITHIN 20ms",
        "SELECT device FROM readings ALERT BY device WHEN temp > 4 FOR 2 ROWS",
        "SELECT a.id FROM readings r RIGHT JOIN assets a ON r.device = a.id ALERT BY a.id WHEN SILENT FOR 2s",
    ] {
        let rows = |options: &[&str]| {
            let text: String =
                options.iter().map(|it| transcript(DDL, sql, &format!("{it}\n{script}")) + " ").collect();
            let mut rows: Vec<_> = text.split_whitespace().filter(|it| *it != "empty").map(str::to_owned).collect();
            rows.sort();
            rows
        };
        let whole = rows(&[""]);
        let shares = ["option shareOfTwo 1", "option shareOfTwo 2"];
        assert!(whole.iter().all(|row| row.starts_with('{')), "{sql}: {whole:?}");
        assert!(shares.iter().all(|assignment| !rows(&[assignment]).is_empty()), "{sql}");
        assert_eq!(rows(&shares), whole, "{sql}");
    }
}

#[test]
fn whatever_would_mix_keys_is_refused() {
    check_each(
        DDL,
        "SELECT site, avg(temp) FROM readings GROUP BY site, TUMBLINGWINDOW(ss, 1)
         SELECT device, count(*) FROM readings GROUP BY device, COUNTWINDOW(5)
         SELECT device FROM readings GROUP BY device, TUMBLINGWINDOW(ss, 1) LIMIT 3
         SELECT lag(temp) FROM readings
         SELECT * FROM readings ALERT BY site WHEN temp > 8
         SELECT * FROM readings r JOIN doors d ON r.site = d.site WITHIN 5s
         SELECT * FROM readings r JOIN demo d ON r.device = d.device WITHIN 5s
         SELECT count(*) FROM readings r LEFT JOIN assets a ON r.device = a.id GROUP BY a.id, TUMBLINGWINDOW(ss, 1)",
        "",
        expect![[r#"
            -- SELECT site, avg(temp) FROM readings GROUP BY site, TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 53: `readings` is partitioned by `device`, so each node has the rows of only some keys, but the grouping puts together rows of different keys; add device to GROUP BY, and total the groups in a rule on one node
            -- SELECT device, count(*) FROM readings GROUP BY device, COUNTWINDOW(5)
            refused: line 1, column 56: `readings` is partitioned by `device`, so each node has the rows of only some keys, but the window puts together rows of different keys; write OVER (PARTITION BY device) after it
            -- SELECT device FROM readings GROUP BY device, TUMBLINGWINDOW(ss, 1) LIMIT 3
            refused: line 1, column 46: `readings` is partitioned by `device`, so each node has the rows of only some keys, but LIMIT puts together rows of different keys; do that in a rule on one node, which reads the results of all
            -- SELECT lag(temp) FROM readings
            refused: line 1, column 8: `readings` is partitioned by `device`, so each node has the rows of only some keys, but lag() puts together rows of different keys; give it OVER (PARTITION BY device)
            -- SELECT * FROM readings ALERT BY site WHEN temp > 8
            refused: line 1, column 24: `readings` is partitioned by `device`, so each node has the rows of only some keys, but the alert puts together rows of different keys; write ALERT BY device
            -- SELECT * FROM readings r JOIN doors d ON r.site = d.site WITHIN 5s
            refused: line 1, column 31: rows with different partition keys are on different nodes, and never meet; equate the streams' keys in ON, each written with its source
            -- SELECT * FROM readings r JOIN demo d ON r.device = d.device WITHIN 5s
            refused: line 1, column 36: `demo` has no PARTITION_KEY, but is joined with a stream that has; partition both by the join's key
            -- SELECT count(*) FROM readings r LEFT JOIN assets a ON r.device = a.id GROUP BY a.id, TUMBLINGWINDOW(ss, 1)
            refused: line 1, column 86: `readings` is partitioned by `device`, so each node has the rows of only some keys, but the grouping puts together rows of different keys; add device to GROUP BY, and total the groups in a rule on one node
        "#]],
    );
}

#[test]
fn a_row_that_no_other_node_gets_is_not_dropped_in_silence() {
    let script = "option shareOfTwo 1\nrelayed {\"device\": \"a\"}\nrelayed {\"device\": \"b\"}";
    check_each(
        DDL,
        "SELECT * FROM relayed",
        script,
        expect![[r#"
        -- SELECT * FROM relayed
        {"device":"a"}
        error: by its `device`, this row is not of the share 1/2; partition the stream that it comes from by the same key
    "#]],
    );
}

//! `DATETIME` columns, which are times however a device spells them.

use expect_test::expect;

use super::check_each;

const DDL: &str = r#"
    CREATE STREAM demo (id BIGINT, seen DATETIME, trip STRUCT(since DATETIME), stops ARRAY(DATETIME))
        WITH (TIMESTAMP_FORMAT="dd/MM/yyyy HH:mm");
    CREATE STREAM strict (id BIGINT, seen DATETIME) WITH (TIMESTAMP_FORMAT="dd/MM/yyyy HH:mm", STRICT_VALIDATION="true");
    CREATE STREAM local (id BIGINT, seen DATETIME) WITH (TYPE="memory", TIMESTAMP_FORMAT="dd/MM/yyyy HH:mm");
    CREATE STREAM plain (id BIGINT, seen DATETIME) WITH ();
"#;

/// In the order of their text, the last comes first.
const ROWS: &str = r#"
    {"id":1,"seen":"25/05/2026 08:30"}
    {"id":2,"seen":"04/06/2026 08:30"}"#;

#[test]
fn a_datetime_is_a_time_where_it_is_used_and_is_sent_as_it_came() {
    check_each(
        DDL,
        r#"SELECT seen, month(seen) AS m FROM demo WHERE seen > "2026-06-01"
           SELECT id FROM demo WHERE seen < "01/06/2026 00:00"
           SELECT id FROM demo WHERE seen = "2026-06-04T10:30:00+02:00"
           SELECT id FROM demo WHERE seen BETWEEN 1780561800000 AND "2027-01-01"
           SELECT id FROM demo WHERE seen IN ("2026-05-25 08:30")
           SELECT CASE seen WHEN "2026-05-25 08:30" THEN "first" ELSE "other" END AS c FROM demo
           SELECT seen AS s FROM demo WHERE s > lag(s)
           SELECT seen - lag(seen) AS gap, seen + INTERVAL '1' DAY AS due FROM demo WHERE id = 2
           SELECT cast(seen, "bigint") AS n, cast(seen, "string") AS s, 1780561801000 - seen AS age FROM demo WHERE id = 2
           SELECT id FROM demo WHERE seen != "" AND seen LIKE "04/%""#,
        ROWS,
        expect![[r#"
            -- SELECT seen, month(seen) AS m FROM demo WHERE seen > "2026-06-01"
            {"m":6,"seen":"04/06/2026 08:30"}
            -- SELECT id FROM demo WHERE seen < "01/06/2026 00:00"
            {"id":1}
            -- SELECT id FROM demo WHERE seen = "2026-06-04T10:30:00+02:00"
            {"id":2}
            -- SELECT id FROM demo WHERE seen BETWEEN 1780561800000 AND "2027-01-01"
            {"id":2}
            -- SELECT id FROM demo WHERE seen IN ("2026-05-25 08:30")
            {"id":1}
            -- SELECT CASE seen WHEN "2026-05-25 08:30" THEN "first" ELSE "other" END AS c FROM demo
            {"c":"first"}
            {"c":"other"}
            -- SELECT seen AS s FROM demo WHERE s > lag(s)
            {"s":"04/06/2026 08:30"}
            -- SELECT seen - lag(seen) AS gap, seen + INTERVAL '1' DAY AS due FROM demo WHERE id = 2
            {"due":"2026-06-05T08:30:00Z","gap":864000000}
            -- SELECT cast(seen, "bigint") AS n, cast(seen, "string") AS s, 1780561801000 - seen AS age FROM demo WHERE id = 2
            {"age":1000,"n":1780561800000,"s":"04/06/2026 08:30"}
            -- SELECT id FROM demo WHERE seen != "" AND seen LIKE "04/%"
            {"id":2}
        "#]],
    );
}

#[test]
fn datetimes_are_ordered_by_time() {
    check_each(
        DDL,
        "SELECT min(seen) AS first, max(seen) AS last, month(last) AS m FROM demo GROUP BY COUNTWINDOW(2)
         SELECT max(seen) AS last FROM demo GROUP BY COUNTWINDOW(2, 1)
         SELECT id FROM demo GROUP BY COUNTWINDOW(2) ORDER BY seen DESC
         SELECT id, row_number() OVER (ORDER BY seen) AS n FROM demo GROUP BY COUNTWINDOW(2)",
        ROWS,
        expect![[r#"
            -- SELECT min(seen) AS first, max(seen) AS last, month(last) AS m FROM demo GROUP BY COUNTWINDOW(2)
            {"first":"25/05/2026 08:30","last":"04/06/2026 08:30","m":6}
            -- SELECT max(seen) AS last FROM demo GROUP BY COUNTWINDOW(2, 1)
            {"last":"04/06/2026 08:30"}
            -- SELECT id FROM demo GROUP BY COUNTWINDOW(2) ORDER BY seen DESC
            {"id":2} {"id":1}
            -- SELECT id, row_number() OVER (ORDER BY seen) AS n FROM demo GROUP BY COUNTWINDOW(2)
            {"id":1,"n":1} {"id":2,"n":2}
        "#]],
    );
}

#[test]
fn a_datetime_is_one_on_any_stream_and_at_any_depth() {
    check_each(
        DDL,
        r#"SELECT seen FROM strict WHERE seen > "01/06/2026 00:00"
           SELECT seen FROM local WHERE month(seen) = 6
           SELECT month(trip.since) AS since, month(stops[0]) AS stop FROM demo
           SELECT demo.id FROM demo JOIN plain ON demo.seen = plain.seen WITHIN 1s"#,
        r#"strict {"id":1,"seen":"04/06/2026 08:30"}
           local {"id":1,"seen":"04/06/2026 08:30"}
           plain {"id":2,"seen":1780561800000}
           {"id":3,"seen":"04/06/2026 08:30","trip":{"since":"04/06/2026 08:30"},"stops":["04/07/2026 08:30"]}"#,
        expect![[r#"
            -- SELECT seen FROM strict WHERE seen > "01/06/2026 00:00"
            {"seen":"2026-06-04T08:30:00Z"}
            -- SELECT seen FROM local WHERE month(seen) = 6
            {"seen":"04/06/2026 08:30"}
            -- SELECT month(trip.since) AS since, month(stops[0]) AS stop FROM demo
            {"since":6,"stop":7}
            -- SELECT demo.id FROM demo JOIN plain ON demo.seen = plain.seen WITHIN 1s
            {"id":3}
        "#]],
    );
}

#[test]
fn a_count_of_seconds_is_a_time_too_and_stays_a_number_beside_numbers() {
    check_each(
        DDL,
        "SELECT month(seen) AS m, seen + 1 AS next, seen * 1000 AS millis FROM plain WHERE seen < 2000000000
         SELECT seen FROM strict WHERE seen < 2000000000",
        r#"at 1780561801000
           plain {"seen":1780561800}
           plain {"seen":"soon"}
           strict {"seen":1780561800}"#,
        expect![[r#"
            -- SELECT month(seen) AS m, seen + 1 AS next, seen * 1000 AS millis FROM plain WHERE seen < 2000000000
            {"m":6,"millis":1780561800000,"next":1780561801}
            error: a string ("soon") is not a time: use epoch milliseconds up to the year 9999, or text like 2024-02-29T12:34:56Z
            -- SELECT seen FROM strict WHERE seen < 2000000000
            {"seen":"2026-06-04T08:30:00Z"}
        "#]],
    );
}

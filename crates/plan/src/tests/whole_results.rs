//! Queries that need all the rows of a window, where those come apart or late.

use expect_test::expect;

use super::check_each;

const DDL: &str = r#"
    CREATE STREAM a () WITH (TIMESTAMP="ts", TIMESTAMP_UNIT="s");
    CREATE VIEW used AS SELECT k, increase(c) AS n FROM a GROUP BY k, TUMBLINGWINDOW(ss, 10) FILL LINEAR;
    CREATE VIEW both_sums AS
      SELECT sum(c) AS n FROM a WHERE k = 'p' GROUP BY TUMBLINGWINDOW(ss, 10)
      UNION ALL SELECT sum(c) FROM a WHERE k = 'q' GROUP BY TUMBLINGWINDOW(ss, 10)"#;

#[test]
fn rows_that_come_apart_are_put_together_only_by_a_window() {
    check_each(
        DDL,
        "SELECT sum(n) FROM used
         SELECT sum(n) FROM (SELECT n FROM used WHERE n > 0)
         SELECT k, increase(c) AS n FROM a GROUP BY k, TUMBLINGWINDOW(ss, 10) FILL LINEAR ORDER BY n LIMIT 1
         SELECT row_number() AS place FROM used
         SELECT sum(n) FROM both_sums
         SELECT DISTINCT n FROM both_sums
         SELECT sum(n) AS total FROM used GROUP BY TUMBLINGWINDOW(ss, 10)
         SELECT k FROM used GROUP BY TUMBLINGWINDOW(ss, 10) ORDER BY n DESC LIMIT 1
         SELECT sum(n) AS total FROM both_sums GROUP BY TUMBLINGWINDOW(ss, 10)",
        r#"option isEventTime
           option lateTolerance 0
           a {"k":"p","c":5,"ts":0}
           a {"k":"q","c":100,"ts":0}
           a {"k":"p","c":17,"ts":12}
           a {"k":"q","c":250,"ts":15}"#,
        expect![[r#"
            -- SELECT sum(n) FROM used
            refused: line 1, column 1: FILL LINEAR sends each group when its own reading comes, so the grouping would see only a part of a window's rows; do that in an outer query with a window of its own
            -- SELECT sum(n) FROM (SELECT n FROM used WHERE n > 0)
            refused: line 1, column 1: FILL LINEAR sends each group when its own reading comes, so the grouping would see only a part of a window's rows; do that in an outer query with a window of its own
            -- SELECT k, increase(c) AS n FROM a GROUP BY k, TUMBLINGWINDOW(ss, 10) FILL LINEAR ORDER BY n LIMIT 1
            refused: line 1, column 1: FILL LINEAR sends each group when its own reading comes, so LIMIT would see only a part of a window's rows; do that in an outer query with a window of its own
            -- SELECT row_number() AS place FROM used
            refused: line 1, column 8: FILL LINEAR sends each group when its own reading comes, so row_number() would see only a part of a window's rows; do that in an outer query with a window of its own
            -- SELECT sum(n) FROM both_sums
            refused: line 1, column 1: each query of a UNION ALL sends its windows by itself, so the grouping would see only a part of a window's rows; do that in an outer query with a window of its own
            -- SELECT DISTINCT n FROM both_sums
            refused: line 1, column 8: each query of a UNION ALL sends its windows by itself, so DISTINCT would see only a part of a window's rows; do that in an outer query with a window of its own
            -- SELECT sum(n) AS total FROM used GROUP BY TUMBLINGWINDOW(ss, 10)
            {"total":110}
            -- SELECT k FROM used GROUP BY TUMBLINGWINDOW(ss, 10) ORDER BY n DESC LIMIT 1
            {"k":"q"}
            -- SELECT sum(n) AS total FROM both_sums GROUP BY TUMBLINGWINDOW(ss, 10)
            {"total":105}
        "#]],
    );
}

#[test]
fn a_window_that_goes_by_arrival_cannot_read_rows_that_waited_for_a_reading() {
    check_each(
        &DDL.replace(r#"TIMESTAMP="ts", TIMESTAMP_UNIT="s""#, ""),
        "SELECT k, sum(n) FROM used GROUP BY k, TUMBLINGWINDOW(mi, 1)
         SELECT sum(n) FROM (SELECT n FROM used UNION ALL SELECT c FROM a) GROUP BY TUMBLINGWINDOW(mi, 1)
         SELECT k, n FROM used WHERE n > 0",
        "",
        expect![[r#"
            -- SELECT k, sum(n) FROM used GROUP BY k, TUMBLINGWINDOW(mi, 1)
            refused: line 1, column 40: FILL LINEAR sends a window only at the next reading, so this window, which goes by arrival, would count it too late; use event time (TIMESTAMP and isEventTime), or remove FILL LINEAR
            -- SELECT sum(n) FROM (SELECT n FROM used UNION ALL SELECT c FROM a) GROUP BY TUMBLINGWINDOW(mi, 1)
            refused: line 1, column 76: FILL LINEAR sends a window only at the next reading, so this window, which goes by arrival, would count it too late; use event time (TIMESTAMP and isEventTime), or remove FILL LINEAR
            -- SELECT k, n FROM used WHERE n > 0
        "#]],
    );
}

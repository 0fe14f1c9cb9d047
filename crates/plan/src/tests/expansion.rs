//! Small input that a query would make large.

use expect_test::expect;

use super::check_each;

#[test]
fn a_row_that_would_be_written_out_many_times_over_is_refused() {
    let queries = "
        SELECT *, unnest(a) AS x FROM demo
        SELECT unnest(a) AS x FROM demo LIMIT 2
        SELECT lpad('', 200) AS pad, unnest(a) AS x FROM demo
    ";
    let script = r#"
        option limits.document_bytes 500
        {"a": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
    "#;
    check_each(
        "",
        queries,
        script,
        expect![[r#"
            -- SELECT *, unnest(a) AS x FROM demo
            error: unnest would make 10 rows that outgrow limits.document_bytes together
            -- SELECT unnest(a) AS x FROM demo LIMIT 2
            {"x":1}
            {"x":2}
            -- SELECT lpad('', 200) AS pad, unnest(a) AS x FROM demo
            error: unnest would make 10 rows that outgrow limits.document_bytes together
        "#]],
    );
}

#[test]
fn a_result_of_large_values_is_cut_short() {
    let sql = "SELECT lpad('', n) AS pad FROM demo GROUP BY COUNTWINDOW(9)";
    let script = format!("option limits.memory_bytes 40000\n{}", "{\"n\": 4000}\n".repeat(9));
    let transcript = crate::testing::transcript("", sql, &script);
    assert_eq!(transcript.matches("pad").count(), 3);
    assert!(transcript.ends_with("select less, or raise limits.memory_bytes\n"), "{transcript}");
}

#[test]
fn a_search_that_would_take_minutes_fails_its_row() {
    let sql = "SELECT regexp_replace(lpad('', n), '.*[^ ]| ', 'x') AS x FROM demo";
    let expected = expect![[r#"
        error: regexp_replace(s, pattern, with): searching 300000 bytes takes more than 16777216 steps; simplify the pattern, or raise limits.payload_bytes
        {"x":"xxx"}
    "#]];
    expected.assert_eq(&crate::testing::batched_transcript("", sql, "{\"n\": 300000}\n{\"n\": 3}").unwrap());
}

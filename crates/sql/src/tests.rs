use brooklet_core::data::{DataType, Value};
use brooklet_core::diagnostic::Focus;
use brooklet_core::settings::Limits;
use expect_test::{Expect, expect};
use proptest::prelude::*;

use super::*;

fn one(text: &str) -> Result<Statement, SqlError> {
    parse(text, &Limits::default()).map(|mut parsed| parsed.remove(0).statement)
}

fn select(text: &str) -> Select {
    match one(text) {
        Ok(Statement::Select(select)) => *select,
        other => panic!("{text}: {other:?}"),
    }
}

fn expression(text: &str) -> Expr {
    select(&format!("SELECT {text} FROM s")).items.remove(0).expr
}

/// The expression with braces around each node that has children.
fn tree(expr: &Expr) -> String {
    let mut shown = expr.to_string();
    let mut from = 0;
    for child in expr.children() {
        let plain = child.to_string();
        let marked = tree(child);
        let start = from + shown[from..].find(&plain).unwrap();
        shown.replace_range(start..start + plain.len(), &marked);
        from = start + marked.len();
    }
    if expr.children().is_empty() { shown } else { format!("{{{shown}}}") }
}

/// Each line is an expression, or a statement that is refused.
fn check(lines: &str, show: impl Fn(&str) -> String, expected: Expect) {
    let lines = lines.lines().map(str::trim).filter(|line| !line.is_empty());
    expected.assert_eq(&lines.map(|line| show(line) + "\n").collect::<String>());
}

#[test]
fn operators_bind_as_in_ekuiper() {
    check(
        r#"
        a OR b AND c = 1 OR d
        a - b * 2 + c / d % 3
        1 | 6 & 2 ^ 1
        2 * o->x.y[0]
        NOT a = 1 AND NOT NOT b
        -a * -2 - - b
        v NOT BETWEEN x - 2 AND x + 2 AND ok
        a <> 1 == true
        c NOT IN (1, -2.5, 'x') OR c IN codes
        n NOT LIKE "a%" AND n IS NOT NULL
        r[1:-1][:2][i:][]
        CASE m WHEN 0 THEN "off" ELSE NULL END + 1
        LAG(v, 2) over (when ok partition by a, b)
        row_number() OVER (PARTITION BY d ORDER BY t DESC, u ASC)
        had_changed(true, s.* EXCEPT(ts))
        * REPLACE(a + 1 AS `end`) EXCEPT(b, c)
        CAST(v AS FLOAT)
        o->end.`pm-10`
        timestamp + date + value + partition + offset + ms + _x + 温度
        "#,
        |line| tree(&expression(line)),
        expect![[r#"
            {a OR {b AND {c = 1}} OR d}
            {{a - {b * 2}} + {{c / d} % 3}}
            {{1 | {6 & 2}} ^ 1}
            {2 * {{{o->x}.y}[0]}}
            {{NOT {a = 1}} AND {NOT {NOT b}}}
            {{{-a} * -2} - {-b}}
            {{v NOT BETWEEN {x - 2} AND {x + 2}} AND ok}
            {{a != 1} = true}
            {{c NOT IN (1, -2.5, "x")} OR {c IN codes}}
            {{n NOT LIKE "a%"} AND {n IS NOT NULL}}
            {{{{r[1:-1]}[:2]}[i:]}[:]}
            {{CASE m WHEN 0 THEN "off" ELSE NULL END} + 1}
            {lag(v, 2) OVER (PARTITION BY a, b WHEN ok)}
            {row_number() OVER (PARTITION BY d ORDER BY t DESC, u)}
            {had_changed(true, s.* EXCEPT(ts))}
            {* EXCEPT(b, c) REPLACE({a + 1} AS `end`)}
            {cast(v, "float")}
            {{o->`end`}.`pm-10`}
            {{{{{{{timestamp + date} + value} + partition} + offset} + ms} + _x} + 温度}
        "#]],
    );
}

#[test]
fn literals_keep_their_values() {
    for (text, value) in [
        ("9223372036854775807", Value::Int(i64::MAX)),
        ("-9223372036854775808", Value::Int(i64::MIN)),
        ("18446744073709551615", Value::Big(u64::MAX)),
        (".5", Value::Float(0.5)),
        ("2.", Value::Float(2.0)),
        ("-1.5E-3", Value::Float(-0.0015)),
        (r#"'say "on", it\'s it''s'"#, r#"say "on", it's it's"#.into()),
        (r#""\t\\\u6e29\xc2\xb0\101 -- /* ""#, "\t\\温°A -- /* ".into()),
    ] {
        assert_eq!(format!("{:?}", expression(text).as_literal()), format!("{:?}", Some(&value)), "{text}");
    }
}

#[test]
fn a_file_of_statements_has_their_spans() {
    let text = "\u{feff}-- plant\r\nSHOW STREAMS;;\r\n/* a; b */ drop table if exists t ; DESCRIBE stream; EXPLAIN SELECT 1 FROM s -- end";
    let parsed = parse(text, &Limits::default()).unwrap();
    let spans: Vec<_> = parsed.iter().map(|it| &text[it.span.clone()]).collect();
    assert_eq!(spans, ["SHOW STREAMS", "drop table if exists t", "DESCRIBE stream", "EXPLAIN SELECT 1 FROM s"]);
    assert!(matches!(parsed[1].statement, Statement::Drop { object: Object::Table, if_exists: true, .. }));
    assert!(matches!(&parsed[2].statement, Statement::Describe { object: None, name } if name.text == "stream"));
    assert_eq!(parse(" -- nothing", &Limits::default()), Ok(Vec::new()));
}

#[test]
fn create_takes_what_real_files_hold() {
    let text = r#"create stream if not exists `a-b` (v float DEFAULT -1, g STRUCT(r ARRAY(bigint),),)
                  WITH (datasource="x" Shared=TRUE, RETAIN_SIZE=3, FORMAT='JSON',);"#;
    let Ok(Statement::Create(create)) = one(text) else { panic!("{:?}", one(text)) };
    assert!(create.if_not_exists && create.name.text == "a-b");
    assert_eq!((&create.fields[0].data_type, &create.fields[0].default), (&DataType::Float, &Some(Value::Float(-1.0))));
    assert_eq!(create.fields[1].data_type.to_string(), "struct(r array(bigint))");
    let values: Vec<_> = create.options.unwrap().into_iter().map(|option| option.value).collect();
    assert_eq!(values, ["x", "true", "3", "JSON"]);
}

#[test]
fn select_takes_every_clause() {
    let query = select(
        "SELECT a x, b AS y INVISIBLE, c invisible FROM stream l JOIN t r ON l.k = r.k LEFT OUTER JOIN u CROSS JOIN w
         WHERE a GROUP BY a, SlidingWindow(ss, 5, 2) FILTER(WHERE b) OVER (WHEN c PARTITION BY d), e
         HAVING f ORDER BY g DESC, h LIMIT 3",
    );
    let items: Vec<_> = query.items.iter().map(|it| (it.alias.as_ref().map(|it| &*it.text), it.invisible)).collect();
    assert_eq!(items, [(Some("x"), false), (Some("y"), true), (None, true)]);
    let kinds: Vec<_> = query.joins.iter().map(|join| join.kind).collect();
    assert_eq!(kinds, [JoinKind::Inner, JoinKind::Left, JoinKind::Cross]);
    assert_eq!((query.group_by.len(), query.order_by.len(), query.limit), (2, 2, Some(3)));
    let window = query.window.unwrap();
    assert_eq!(window.kind, WindowKind::Sliding { unit: TimeUnit::Second, length: 5, delay: Some(2) });
    assert!(window.filter.is_some() && window.when.is_some() && window.partition_by.len() == 1);
}

#[test]
fn errors_say_what_was_expected() {
    check(
        r#"
        SELEC temp FROM demo
        SELECT temp
        SELECT temp, FROM demo
        SELECT temp FORM demo
        SELECT "abc FROM demo
        SELECT "\d+" FROM demo
        SELECT 0x1G FROM demo
        SELECT 1e999 FROM demo
        SELECT a AS end FROM demo
        SELECT temp FROM demo WHERE temp >
        SELECT temp FROM demo WHERE a NOT 1
        SELECT temp FROM demo /* all
        SELECT temp FROM demo WHERE a = $1
        SELECT CASE WHEN temp > 1 THEN 1 FROM demo
        SELECT * AS everything FROM demo
        SELECT a, DISTINCT b FROM demo
        SELECT (SELECT a FROM demo) FROM demo
        SELECT a FROM demo UNION SELECT a FROM other
        SELECT a FROM demo LIMIT -1
        SELECT a FROM demo CROSS JOIN t ON a
        SELECT a FROM demo GROUP BY TUMBLINGWINDOW(sec, 5)
        SELECT a FROM demo GROUP BY HOPPINGWINDOW(ss, 5)
        SELECT a FROM demo GROUP BY COUNTWINDOW(2), COUNTWINDOW(3)
        SELECT COUNTWINDOW(2) FROM demo
        CREATE STREAM s (id string
        CREATE STREAM s (t flaot) WITH ()
        CREATE STREAM s (a float, a string) WITH ()
        CREATE STREAM s (a bigint DEFAULT 1.5) WITH ()
        CREATE STREAM s () WITH (TYPE=mqtt)
        INSERT INTO t (a) VALUE (1)
        UPDATE t SET a WHERE b
        "#,
        |line| {
            one(line)
                .map(|_| "accepted".to_owned())
                .unwrap_or_else(|it| format!("{}: {}", it.location.excerpt.as_ref().unwrap().column, it.message))
        },
        expect![[r#"
            1: expected `SELECT`, `CREATE`, `ALTER`, `DROP`, `SHOW`, `DESCRIBE`, `EXPLAIN`, `INSERT`, `UPDATE`, `DELETE` or `SYSTEM`, found `SELEC`; did you mean `SELECT`?
            12: expected `FROM`, found the end of the text
            14: expected an expression, found `FROM`
            13: expected `FROM`, found `FORM`; did you mean `FROM`?
            8: this string is never closed; end it with "
            9: unknown escape; write `\\` for a backslash, as in "\\d+"
            11: expected `FROM`, found `G`
            8: this number is too large for a float
            13: expected a name or a string, found `end`; as a name, that word needs backticks
            35: expected an expression, found the end of the text
            35: expected `IN`, `BETWEEN` or `LIKE`, found `1`
            23: this comment is never closed; end it with `*/`
            33: unexpected character '$'; a name that holds one needs backticks
            34: expected `END`, found `FROM`
            13: `*` cannot have an alias
            11: DISTINCT stands right after SELECT, or first in an aggregate's call
            9: a subquery can stand only after FROM or JOIN; join it, or join a table
            20: UNION would have to remember every row; write UNION ALL, and put SELECT DISTINCT around it to drop the repeats within a result
            26: expected a whole number, found `-`
            33: CROSS JOIN takes no ON; use INNER JOIN
            44: expected `DD`, `HH`, `MI`, `SS` or `MS`, found `sec`
            48: expected `,`, found `)`
            45: a query can have only one window
            8: a window can stand only among the items of GROUP BY
            27: expected `,` or `)`, found the end of the text
            20: unknown type `flaot`: the types are bigint, float, string, boolean, datetime, bytea, array and struct; did you mean `float`?
            27: the column `a` is declared twice
            35: DEFAULT takes a literal of the column's type, which must be bigint, float, string or boolean
            31: expected a value in quotes, found `mqtt`
            19: expected `VALUES` or `SELECT`, found `VALUE`; did you mean `VALUES`?
            16: expected `=`, found `WHERE`
        "#]],
    );
}

#[test]
fn an_error_points_at_its_place() {
    let text = format!("SELECT a\r\nFROM demo\r\n\tWHERE {} é = = 1", "a > 1 AND ".repeat(9));
    let error = one(&text).unwrap_err();
    let offset = text.len() - "= 1".len();
    assert_eq!(error.location.focus, Focus::Span(offset..offset));
    expect![[r#"
        line 3, column 103: expected an expression, found `=`
        … AND a > 1 AND a > 1 AND a > 1 AND a > 1 AND a > 1 AND  é = = 1
                                                                     ^"#]]
    .assert_eq(&error.to_string());
}

#[test]
fn nesting_is_refused_before_it_can_overflow_a_small_stack() {
    let nests = [
        ("(", ")"),
        ("abs(", ")"),
        ("a[", "]"),
        ("a[1:", "]"),
        ("NOT ", ""),
        ("- ", ""),
        ("", " + 1"),
        ("", "->b"),
        ("", " IS NULL"),
        ("a IN (", ")"),
        ("a OR b AND c = d + e * (", ")"),
        ("CASE WHEN a THEN ", " END"),
        ("f(* REPLACE(", " AS a))"),
        ("f() OVER (PARTITION BY ", ")"),
        ("f() OVER (ORDER BY ", ")"),
    ];
    let check = move || {
        for (open, close) in nests {
            let nested = |depth| format!("SELECT {}a{} FROM s", open.repeat(depth), close.repeat(depth));
            assert!(one(&nested(5000)).unwrap_err().message.contains("limits.sql_depth"), "{open}a{close}");
            let deepest = (1..=128).rev().find(|&depth| one(&nested(depth)).is_ok()).unwrap();
            assert!(deepest >= 16 && !select(&nested(deepest)).items[0].expr.to_string().is_empty());
        }
        for (open, close) in [("ARRAY(", ")"), ("STRUCT(a ", ")")] {
            let text = format!("CREATE STREAM s (a {}float{})", open.repeat(5000), close.repeat(5000));
            assert!(one(&text).unwrap_err().message.contains("limits.sql_depth"));
        }
    };
    std::thread::Builder::new().stack_size(1536 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn long_flat_lists_are_fine_up_to_the_size_limit() {
    assert_eq!(expression(&vec!["id = 1"; 5000].join(" OR ")).children().len(), 5000);
    assert_eq!(expression(&format!("id IN ({})", vec!["1"; 5000].join(","))).children().len(), 5001);
    assert!(one(&"é".repeat(200_000)).unwrap_err().message.contains("limits.sql_bytes"));
}

const PIECES: [&str; 40] = [
    "a", "b", "`x y`", "f(", "f()", "(", ")", "[", "]", ":", ",", ".", "->", "*", "-", "+", "=", "<", "1", "2.5",
    "'é\\n'", "NULL", "NOT", "AND", "OR", "IS", "IN", "LIKE", "BETWEEN", "CASE", "WHEN", "THEN", "ELSE", "END",
    "OVER (", "AS", "\"", "\\", "/*", "\u{feff}",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_text_is_refused_or_prints_as_itself(pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..7)) {
        if let Ok(Statement::Select(query)) = one(&format!("SELECT {} FROM s", pieces.join(" "))) {
            let first = &query.items[0].expr;
            prop_assert_eq!(tree(&expression(&first.to_string())), tree(first));
        }
    }
}

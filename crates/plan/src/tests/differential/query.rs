//! Random queries that mix joins, windows, aliases, aggregates, analytic functions and `unnest`.

use fastrand::Rng;

use super::expressions::Type::{Condition, Number, Text};
use super::expressions::{A, B, ELEMENT, Sources, TABLE, Term, Type, aggregate, analytic, reading_only};

/// The column in which a query of aggregates counts each group's rows.
pub const ROW_COUNT: &str = "n";

pub const WINDOW_END: &str = "closed";

const COLUMNS: [(&str, &str, Type, Sources); 10] = [
    ("a", "k", Text, A),
    ("a", "v", Number, A),
    ("a", "x", Number, A),
    ("a", "tag", Text, A),
    ("b", "k", Text, B),
    ("b", "w", Number, B),
    ("b", "y", Number, B),
    ("t", "k", Text, TABLE),
    ("t", "site", Text, TABLE),
    ("t", "lim", Number, TABLE),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    OneStream,
    WindowJoin,
    TimeJoin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Window {
    None,
    Tumbling,
    Hopping,
    Count,
}

pub struct Query {
    pub sql: String,
    pub oracle: String,
    pub shape: Shape,
    pub window: Window,
    /// Whether it gives a row for each group of a window in event time, with the window's end in [`WINDOW_END`].
    pub has_timed_groups: bool,
    /// The views that it reads.
    pub ddl: String,
    /// What SQLite runs first, to make its tables hold what the query's inner queries give.
    pub preparation: String,
}

/// One clause or item, written for both.
#[derive(Clone, Default)]
struct Both {
    sql: String,
    oracle: String,
}

struct Item {
    term: Term,
    name: String,
    is_shown: bool,
}

struct Writer<'a> {
    rng: &'a mut Rng,
    is_typed: bool,
    shape: Shape,
    window: Window,
    sources: Sources,
    stream_join: &'static str,
    /// What can be read of each row: columns, calls and aliases.
    leaves: Vec<Term>,
    items: Vec<Item>,
    /// For the oracle, the calls that are computed on `a` and on `b` before any join.
    stream_calls: [Vec<String>; 2],
    /// The calls that are computed on the joined rows.
    joined_calls: Vec<String>,
}

impl Query {
    pub fn random(rng: &mut Rng, is_typed: bool) -> Self {
        let shape = [Shape::OneStream, Shape::OneStream, Shape::WindowJoin, Shape::WindowJoin, Shape::TimeJoin];
        let shape = shape[rng.usize(..shape.len())];
        let windows: &[Window] = match shape {
            Shape::OneStream => &[Window::None, Window::None, Window::Tumbling, Window::Hopping, Window::Count],
            Shape::WindowJoin => &[Window::Tumbling, Window::Hopping],
            Shape::TimeJoin => &[Window::None],
        };
        let window = windows[rng.usize(..windows.len())];
        let mut sources = if shape == Shape::OneStream { A } else { A | B };
        sources |= if rng.bool() { TABLE } else { 0 };
        sources |= if window != Window::Count && rng.u8(..6) == 0 { ELEMENT } else { 0 };
        let mut writer = Writer {
            stream_join: ["INNER", "INNER", "LEFT", "RIGHT", "FULL"][rng.usize(..5)],
            rng,
            is_typed,
            shape,
            window,
            sources,
            leaves: Vec::new(),
            items: Vec::new(),
            stream_calls: Default::default(),
            joined_calls: Vec::new(),
        };
        let Both { sql, oracle } = writer.query();
        let has_timed_groups = writer.items.iter().any(|item| item.name == WINDOW_END);
        Self { sql, oracle, shape, window, has_timed_groups, ddl: String::new(), preparation: String::new() }
    }
}

impl Writer<'_> {
    fn query(&mut self) -> Both {
        self.add_columns();
        let is_grouped = self.window != Window::None && self.rng.u8(..3) > 0;
        let element = (self.sources & ELEMENT != 0)
            .then(|| self.alias(Term::new("unnest(arr)", "\"e.value\"", Number, A | ELEMENT), !is_grouped));
        // An ON sees the values that are computed before the joins.
        for _ in 0..self.rng.usize(..3) {
            self.add_row_alias(!is_grouped);
            self.add_stream_call();
        }
        let from = self.from();
        self.add_joined_call();
        for _ in 0..self.rng.usize(1..3) {
            self.add_row_alias(!is_grouped);
        }
        let mut condition = self.condition(&self.leaves.clone());
        if let Some(element) = element.filter(|_| is_grouped || self.rng.bool()) {
            condition = condition.and(&Term::new(format!("{} != 2", element.sql), "\"e.value\" != 2", Condition, 0));
        }
        let tail = if is_grouped { self.grouping() } else { self.ungrouped_window() };

        self.rng.shuffle(&mut self.items);
        let item = |it: &Item| format!("{} AS {}{}", it.term.sql, it.name, if it.is_shown { "" } else { " INVISIBLE" });
        let items: Vec<_> = self.items.iter().map(item).collect();
        let shown = self.items.iter().filter(|it| it.is_shown);
        let shown: Vec<_> = shown.map(|it| format!("{} AS {}", it.term.oracle, it.name)).collect();
        let calls: String = self.joined_calls.iter().map(|call| format!(", {call}")).collect();
        let elements = if self.sources & ELEMENT == 0 { "" } else { ", json_each(\"a.arr\") e" };
        let element = if self.sources & ELEMENT == 0 { "" } else { ", e.value AS \"e.value\"" };
        Both {
            sql: format!("SELECT {} FROM {} WHERE {} {}", items.join(", "), from.sql, condition.sql, tail.sql),
            oracle: format!(
                "WITH {}, called AS (SELECT *{calls} FROM joined), \
                 spread AS (SELECT called.*{element} FROM called{elements}) SELECT {} FROM spread WHERE {} {}",
                from.oracle,
                shown.join(", "),
                condition.oracle,
                tail.oracle
            ),
        }
    }

    /// A column that only one source has is written bare half of the time. One query in five hides `v` by an alias.
    fn add_columns(&mut self) {
        let hides_v = self.rng.u8(..5) == 0;
        for (source, column, of, reads) in COLUMNS.into_iter().filter(|column| column.3 & self.sources != 0) {
            let is_bare =
                (column != "k" || self.sources & !ELEMENT == A) && !(hides_v && column == "v") && self.rng.bool();
            let sql = if is_bare { column.to_owned() } else { format!("{source}.{column}") };
            self.leaves.push(Term::new(sql, format!("\"{source}.{column}\""), of, reads));
        }
        if hides_v {
            let term = Term::new("abs(a.v) + 1", "(abs(\"a.v\") + 1)", Number, A);
            self.leaves.push(Term { sql: "v".to_owned(), ..term.clone() });
            self.items.push(Item { term, name: "v".to_owned(), is_shown: false });
        }
    }

    /// Adds an item, and gives what reads it by its alias.
    fn item(&mut self, term: Term, is_shown: bool) -> Term {
        let name = format!("c{}", self.items.len());
        self.items.push(Item { term: term.clone(), name: name.clone(), is_shown });
        Term { sql: name, ..term }
    }

    fn alias(&mut self, term: Term, is_shown: bool) -> Term {
        let read = self.item(term, is_shown);
        self.leaves.extend([read.clone(), read.clone()]);
        read
    }

    fn add_row_alias(&mut self, is_shown: bool) {
        let of = [Number, Number, Text, Condition][self.rng.usize(..4)];
        let term = Term::random(self.rng, of, &self.leaves, 2);
        self.alias(term, is_shown);
    }

    fn leaf(&mut self, of: Type, leaves: &[Term], must_read: Sources) -> Term {
        let fitting: Vec<_> = leaves.iter().filter(|leaf| leaf.of == of && leaf.reads & must_read != 0).collect();
        fitting[self.rng.usize(..fitting.len())].clone()
    }

    /// Without a schema, a bare name has no known source until some row has had the column. So that the answer does
    /// not depend on that, a call then takes plain columns, and counts only where no side of a join can be missing.
    fn call_over(&mut self, sources: Sources, must_read: Sources, order: &str) -> Term {
        let mut leaves = reading_only(&self.leaves, sources);
        let is_in_doubt = !self.is_typed && self.sources & !ELEMENT != A;
        let is_column = |leaf: &Term| COLUMNS.iter().any(|it| leaf.oracle == format!("\"{}.{}\"", it.0, it.1));
        leaves.retain(|leaf| !is_in_doubt || is_column(leaf));
        let partition = (must_read == TABLE || self.rng.bool()).then(|| self.leaf(Text, &leaves, must_read));
        let argument = self.leaf(Number, &leaves, sources);
        let may_count = !is_in_doubt || self.shape == Shape::OneStream;
        analytic(self.rng, &argument, partition.as_ref(), order, may_count)
    }

    fn add_stream_call(&mut self) {
        if self.shape == Shape::TimeJoin || self.rng.bool() {
            return;
        }
        let side = usize::from(self.sources & B != 0 && self.rng.bool());
        let (stream, order) = [(A, "\"a.ts\""), (B, "\"b.ts\"")][side];
        let call = self.call_over(stream, stream, order);
        let column = format!("\"call {side} {}\"", self.stream_calls[side].len());
        self.stream_calls[side].push(format!("{} AS {column}", call.oracle));
        self.alias(Term { oracle: column, ..call }, false);
    }

    fn add_joined_call(&mut self) {
        if self.shape != Shape::OneStream || self.sources & TABLE == 0 || self.rng.bool() {
            return;
        }
        let call = self.call_over(A | TABLE, TABLE, "\"a.ts\"");
        // The oracle has each row once for every hop.
        let oracle = call.oracle.replace("PARTITION BY", "PARTITION BY \"a.hop\",");
        self.joined_calls.push(format!("{oracle} AS \"joined call\""));
        self.alias(Term { oracle: "\"joined call\"".to_owned(), ..call }, false);
    }

    /// `left.k = right.k`, with either side perhaps behind an alias, and perhaps a further term.
    fn on(&mut self, left: &str, right: &str, visible: Sources) -> Both {
        let [left, right] = [left, right].map(|source| {
            let reads = COLUMNS.iter().find(|column| column.0 == source).unwrap().3;
            let key = Term::new(format!("{source}.k"), format!("\"{source}.k\""), Text, reads);
            match self.rng.u8(..4) {
                0 => self.alias(key, false),
                1 => self.alias(Term { sql: format!("lower({})", key.sql), ..key }, false),
                _ => key,
            }
        });
        let equality = Both {
            sql: format!("{} = {}", left.sql, right.sql),
            oracle: format!("{} = {}", left.oracle, right.oracle),
        };
        if self.rng.u8(..3) > 0 {
            return equality;
        }
        let mut leaves = reading_only(&self.leaves, visible);
        // Before the join, nothing tells which of two streams without a schema a call's bare names belong to.
        leaves.retain(|leaf| self.is_typed || self.shape == Shape::OneStream || !leaf.oracle.contains("call"));
        equality.and(&Term::random(self.rng, Condition, &leaves, 1))
    }

    /// For the oracle, the common table expressions up to `joined`.
    fn from(&mut self) -> Both {
        let mut sql = "a".to_owned();
        let mut joins = "a".to_owned();
        let mut bounds = "\"a.start\" AS start, \"a.end\" AS finish".to_owned();
        if self.sources & B != 0 {
            let on = self.on("a", "b", A | B);
            let (bound, oracle_bound) = match self.shape {
                Shape::TimeJoin => (self.time_bound(), "\"b.ts\" - \"a.ts\" BETWEEN -2000 AND 2000"),
                _ => (String::new(), "\"a.end\" = \"b.end\""),
            };
            sql += &format!(" {} JOIN b ON {}{bound}", self.stream_join, on.sql);
            joins += &format!(" {} JOIN b ON {} AND {oracle_bound}", self.stream_join, on.oracle);
            bounds = "coalesce(\"a.start\", \"b.start\") AS start, coalesce(\"a.end\", \"b.end\") AS finish".to_owned();
        }
        if self.sources & TABLE != 0 {
            let kind = if self.rng.bool() { "INNER" } else { "LEFT" };
            let left = if self.sources & B != 0 && self.rng.bool() { "b" } else { "a" };
            let on = self.on(left, "t", A | B | TABLE);
            sql += &format!(" {kind} JOIN t ON {}", on.sql);
            joins += &format!(" {kind} JOIN t ON {}", on.oracle);
        }
        let table = "t AS (SELECT k AS \"t.k\", site AS \"t.site\", lim AS \"t.lim\" FROM raw_t)";
        let [a, b] = [0, 1].map(|side| self.oracle_stream(side));
        Both { sql, oracle: format!("{a}, {b}, {table}, joined AS (SELECT *, {bounds} FROM {joins})") }
    }

    fn time_bound(&mut self) -> String {
        if self.rng.bool() {
            return " WITHIN 2s".to_owned();
        }
        let time = match self.rng.bool() {
            true => self.item(Term::new("b.ts", "\"b.ts\"", Number, B), false).sql,
            false => "b.ts".to_owned(),
        };
        format!(" AND {time} BETWEEN a.ts - INTERVAL '2' SECOND AND a.ts + INTERVAL '2' SECOND")
    }

    /// A stream with its calls, and with each row once for every window that it is in.
    fn oracle_stream(&self, side: usize) -> String {
        let (name, columns): (_, &[&str]) =
            [("a", &["k", "ts", "v", "x", "tag", "arr"][..]), ("b", &["k", "ts", "w", "y"])][side];
        let columns: Vec<_> = columns.iter().map(|column| format!("{column} AS \"{name}.{column}\"")).collect();
        let mut rows = format!("SELECT {}, rowid - 1 AS \"{name}.position\" FROM raw_{name}", columns.join(", "));
        for call in &self.stream_calls[side] {
            rows = format!("SELECT *, {call} FROM ({rows})");
        }
        let time = format!("\"{name}.ts\"");
        let (start, length, hops, is_complete) = match self.window {
            Window::None => ("0".to_owned(), 0, "[0]", "1".to_owned()),
            Window::Tumbling => (format!("{time} / 4000 * 4000"), 4000, "[0]", "1".to_owned()),
            Window::Hopping => (format!("{time} / 2000 * 2000 - hop.value"), 4000, "[0, 2000]", "1".to_owned()),
            Window::Count => {
                let start = format!("\"{name}.position\" / 3 * 3");
                (start.clone(), 3, "[0]", format!("{start} + 3 <= (SELECT count(*) FROM raw_{name})"))
            }
        };
        format!(
            "{name} AS (SELECT own.*, hop.value AS \"{name}.hop\", \
             {start} AS \"{name}.start\", {start} + {length} AS \"{name}.end\" \
             FROM ({rows}) own, json_each('{hops}') hop WHERE {is_complete})"
        )
    }

    /// Half of the conditions always hold.
    fn condition(&mut self, leaves: &[Term]) -> Both {
        let always = Both { sql: "1 < 2".to_owned(), oracle: "1".to_owned() };
        if self.rng.bool() { always } else { always.and(&Term::random(self.rng, Condition, leaves, 2)) }
    }

    fn window_call(&self) -> &'static str {
        match self.window {
            Window::None => "",
            Window::Tumbling => "TUMBLINGWINDOW(ss, 4)",
            Window::Hopping => "HOPPINGWINDOW(ss, 4, 2)",
            Window::Count => "COUNTWINDOW(3)",
        }
    }

    fn window_bounds(&self) -> Vec<Term> {
        let bounds = [("window_start()", "start"), ("window_end()", "finish")];
        let bounds = bounds.into_iter().filter(|_| matches!(self.window, Window::Tumbling | Window::Hopping));
        bounds.map(|(sql, oracle)| Term::new(sql, oracle, Number, 0)).collect()
    }

    fn ungrouped_window(&mut self) -> Both {
        if let Some(bound) = self.rng.choice(self.window_bounds()) {
            self.item(bound, true);
        }
        let sql = if self.window == Window::None { String::new() } else { format!("GROUP BY {}", self.window_call()) };
        Both { sql, oracle: String::new() }
    }

    fn grouping(&mut self) -> Both {
        let mut of_groups = self.window_bounds();
        if !of_groups.is_empty() {
            self.items.push(Item { term: of_groups[1].clone(), name: WINDOW_END.to_owned(), is_shown: true });
            of_groups.push(Term::new("event_time()", "finish", Number, 0));
        }
        let mut keys = Both { sql: self.window_call().to_owned(), oracle: "finish".to_owned() };
        for _ in 0..self.rng.usize(..3) {
            let of = if self.rng.u8(..3) == 0 { Number } else { Text };
            let key = self.leaf(of, &self.leaves.clone(), Sources::MAX);
            keys =
                Both { sql: format!("{}, {}", key.sql, keys.sql), oracle: format!("{}, {}", key.oracle, keys.oracle) };
            // A key need not be among the results.
            if self.rng.bool() {
                of_groups.push(self.item(key, true));
            }
        }
        let count = Term::new("count(*)", "count(*)", Number, 0);
        self.items.push(Item { term: count, name: ROW_COUNT.to_owned(), is_shown: true });
        for _ in 0..self.rng.usize(1..4) {
            let call = aggregate(self.rng, &self.leaves);
            let is_shown = self.rng.bool();
            let read = self.item(call.clone(), is_shown);
            of_groups.extend([call, read]);
        }
        for _ in 0..self.rng.usize(1..3) {
            let term = Term::random(self.rng, Number, &of_groups, 1);
            of_groups.push(self.item(term, true));
        }
        let having = self.condition(&of_groups);
        Both {
            sql: format!("GROUP BY {} HAVING {}", keys.sql, having.sql),
            oracle: format!("GROUP BY {} HAVING {}", keys.oracle, having.oracle),
        }
    }
}

impl Both {
    fn and(self, term: &Term) -> Self {
        Self { sql: format!("{} AND {}", self.sql, term.sql), oracle: format!("{} AND {}", self.oracle, term.oracle) }
    }
}

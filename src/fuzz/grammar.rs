//! Writes SQL from a run of choices, since changing text at random seldom gives a query that runs.
//!
//! `$` and a letter stand for one of that letter's alternatives. Once the choices are used up the
//! first is taken, which therefore must not recurse.

use std::slice::Iter;
use std::sync::LazyLock;

use brooklet_expr::{Function, Role};
use brooklet_sql::{self as sql, ExprKind, Statement};

const MAX_CHOICES: usize = 96;

/// Alternatives are separated by ` ¦ `. `$F`, `$G` and `$A` are calls: scalar, aggregate and analytic.
const RULES: &[(char, &str)] = &[
    (
        'Q',
        "SELECT $F AS v FROM demo ¦ SELECT $I, $I FROM $S WHERE $B ¦ SELECT $A $O AS v FROM demo
         ¦ SELECT $G AS v FROM demo GROUP BY COUNTWINDOW(3) ¦ SELECT k, $G AS v, $G AS w FROM $S $Y GROUP BY k, $W $H
         ¦ SELECT $I FROM $S GROUP BY $W ORDER BY $E DESC LIMIT $N ¦ SELECT $G AS v FROM $S GROUP BY $E, $W
         ¦ SELECT l.n, r.f, l.ts FROM l $J JOIN r ON l.k = r.k $T ¦ SELECT * FROM l $J JOIN r ON l.k = r.k $T
         ¦ SELECT count(*) AS v, max(r.n) AS w FROM l $J JOIN r ON l.k = r.k $T GROUP BY $W
         ¦ SELECT l.n, x.s FROM l $J JOIN $X x ON l.k = x.k AND l.n $P x.n
         ¦ SELECT k, $I FROM $S ALERT BY k WHEN $B FOR $N ROWS OR $D CLEAR WHEN $B FOR $D
         ¦ SELECT k, alert_since() AS v FROM $S ALERT BY $E WHEN SILENT FOR $D ¦ SELECT $I FROM keyed ORDER BY $E LIMIT $N
         ¦ SELECT $G AS v FROM keyed GROUP BY $E ¦ UPDATE typed SET $C = $E WHERE $B ¦ INSERT INTO typed (k, $C) VALUES (1, $L)",
    ),
    ('S', "demo ¦ l ¦ r"),
    ('X', "keyed ¦ scan"),
    ('I', "n ¦ $E AS v ¦ $E AS w ¦ $E AS n ¦ $F ¦ * ¦ * EXCEPT($C) ¦ * REPLACE($E AS $C) ¦ $A $O AS z ¦ $G AS g ¦ v + 1 AS z"),
    ('O', " ¦ OVER (PARTITION BY $E) ¦ OVER (WHEN $B) ¦ OVER (PARTITION BY k ORDER BY $E)"),
    ('Y', " ¦ WHERE $B"),
    ('H', " ¦ HAVING $G $P $L ¦ ORDER BY v LIMIT $N"),
    (
        'W',
        "TUMBLINGWINDOW($U, $N) ¦ HOPPINGWINDOW($U, $N, $N) ¦ SLIDINGWINDOW($U, $N) ¦ SLIDINGWINDOW($U, $N, $N)
         ¦ SESSIONWINDOW($U, $N, $N) ¦ COUNTWINDOW($N, $N) ¦ STATEWINDOW($B, $B) ¦ STATEWINDOW($B) ¦ $W FILTER(WHERE $B)
         ¦ $W $O ¦ TumblingWindow('$D') ¦ SlidingWindow('$D', '$D') ¦ SessionWindow('$D') ¦ CountingWindow($N)
         ¦ SessionWindow('$D') WITH (TIMESTAMP='$C', TIMEUNIT='$U')",
    ),
    ('U', "ss ¦ ms ¦ dd"),
    ('N', "1 ¦ 2 ¦ 3 ¦ 500 ¦ 0 ¦ 36500 ¦ 9223372036854775807"),
    ('D', "1s ¦ 300ms ¦ $Ns ¦ $Nd"),
    ('J', "INNER ¦ LEFT ¦ RIGHT ¦ FULL ¦ LEFT SEMI ¦ RIGHT SEMI ¦ LEFT ANTI ¦ RIGHT ANTI ¦ ASOF ¦ LEFT ASOF"),
    (
        'T',
        "WITHIN $D ¦  ¦ AND l.ts $P r.ts ¦ AND r.ts BETWEEN l.ts - $L AND l.ts + $L ¦ AND l.$C $P r.$C $T
         ¦ AND abs(l.$C - r.$C) <= INTERVAL '$N' SECOND ¦ AND date_diff_within($D, l.$C, r.$C)",
    ),
    ('P', "> ¦ = ¦ != ¦ < ¦ <= ¦ >="),
    (
        'B',
        "n > 0 ¦ $E $P $E ¦ $B AND $B ¦ $B OR $B ¦ NOT $B ¦ $E IS NULL ¦ $E BETWEEN $E AND $E ¦ $E IN ($E, $E)
         ¦ $E NOT IN $C ¦ $E LIKE $E ¦ $E",
    ),
    (
        'E',
        "n ¦ $C ¦ $L ¦ $C ¦ $L ¦ $F ¦ $E + $E ¦ $E - $E ¦ $E * $E ¦ $E / $E ¦ $E % $E ¦ $E & $E ¦ - $E ¦ ($B) ¦ $C[$E]
         ¦ $C[$E:$E] ¦ $C->$C ¦ CASE WHEN $B THEN $E ELSE $E END ¦ cast($E, '$K') ¦ $A",
    ),
    ('K', "datetime ¦ bigint ¦ float ¦ string ¦ boolean ¦ bytea"),
    ('C', "n ¦ k ¦ ts ¦ f ¦ s ¦ b ¦ t ¦ y ¦ a ¦ o ¦ u ¦ m ¦ j ¦ i"),
    (
        'L',
        "1 ¦ 0 ¦ -1 ¦ 2 ¦ 64 ¦ 400 ¦ -400 ¦ 2147483648 ¦ 9223372036854775807 ¦ -9223372036854775808 ¦ 18446744073709551615
         ¦ 253402300799999 ¦ -377705023201000 ¦ 0.5 ¦ 1e308 ¦ -1e308 ¦ 5e-324 ¦ NULL ¦ true ¦ '' ¦ 'é温' ¦ '%_' ¦ '-' ¦ '1e999'
         ¦ 'NaN' ¦ '9999-12-31 23:59:59' ¦ '0000-01-01T00:00:00+23:59' ¦ '838:59:59' ¦ 'Asia/Tokyo' ¦ 'yyyy-MM-dd EEE SSS Z'
         ¦ '2562047h' ¦ '(a*)*|' ¦ '[1,{}]' ¦ INTERVAL '$N' DAY",
    ),
];

/// A function's example, which has arguments that it accepts and rows that give them values.
struct Example {
    function: &'static Function,
    arguments: Vec<String>,
    rows: String,
}

static EXAMPLES: LazyLock<Vec<Example>> = LazyLock::new(|| {
    let example = |function: &'static Function| {
        let parsed = sql::parse(&format!("SELECT {} FROM s", function.example.call), &Default::default()).unwrap();
        let Statement::Select(select) = &parsed[0].statement else { unreachable!() };
        let arguments = match &select.items[0].expr.kind {
            ExprKind::Call(call) if call.function == function.name => &call.arguments[..],
            _ => &[],
        };
        let rows = serde_json::Deserializer::from_str(function.example.rows).into_iter::<serde_json::Value>();
        let rows = rows.map(|row| format!("\n--{}", row.unwrap())).collect();
        Example { function, arguments: arguments.iter().map(ToString::to_string).collect(), rows }
    };
    Function::all().map(example).collect()
});

struct Writer<'a> {
    choices: Iter<'a, u8>,
    text: String,
    rows: String,
}

pub fn write(choices: &[u8]) -> String {
    let choices = choices[..choices.len().min(MAX_CHOICES)].iter();
    let mut writer = Writer { choices, text: String::new(), rows: String::new() };
    writer.expand("$Q");
    writer.text + &writer.rows
}

impl Writer<'_> {
    fn choose<T>(&mut self, mut among: impl Iterator<Item = T> + Clone) -> T {
        let choice = usize::from(*self.choices.next().unwrap_or(&0));
        among.nth(choice % among.clone().count()).unwrap()
    }

    fn expand(&mut self, mut pattern: &str) {
        while let Some((before, rest)) = pattern.split_once('$') {
            self.text += before;
            match rest.as_bytes()[0].into() {
                'F' => self.call(|role| role != Role::Aggregate && role != Role::Analytic),
                'G' => self.call(|role| role == Role::Aggregate),
                'A' => self.call(|role| role == Role::Analytic),
                letter => {
                    let (_, alternatives) = RULES.iter().find(|(name, _)| *name == letter).unwrap();
                    let chosen = self.choose(alternatives.split('¦'));
                    self.expand(chosen.trim());
                }
            }
            pattern = &rest[1..];
        }
        self.text += pattern;
    }

    /// An example with some of its arguments changed, and perhaps one more.
    fn call(&mut self, is_wanted: fn(Role) -> bool) {
        let example = self.choose(EXAMPLES.iter().filter(|it| is_wanted(it.function.role())));
        self.rows += &example.rows;
        self.text += &format!("{}(", example.function.name);
        let has_more = self.choose(0..4) == 3;
        for position in 0..example.arguments.len() + usize::from(has_more) {
            self.text += if position == 0 { "" } else { ", " };
            match (self.choose(["", "$L", "$C", "$E"].into_iter()), example.arguments.get(position)) {
                ("", Some(argument)) => self.text += argument,
                ("", None) => self.expand("$L"),
                (pattern, _) => self.expand(pattern),
            }
        }
        self.text += ")";
    }
}

//! A query with `increase`, `duration` or their like and no window, which can only mean the whole recording.

use std::time::Duration;

use brooklet_core::diagnostic::Diagnostic;
use brooklet_expr::Function;
use brooklet_plan::PlanOptions;
use brooklet_sql::{Calendar, Expr, ExprKind, MAX_WINDOW, Select, Window, WindowKind};

/// Gives each such query, inner ones too, the window that ends with the recording. `has_time` says whether `--time` was given.
pub fn prepare(select: &mut Select, has_time: bool, options: &mut PlanOptions) -> Result<(), Diagnostic> {
    let has_time = has_time || select.with.iter().any(|option| option.name.text.eq_ignore_ascii_case("TIMESTAMP"));
    let named = select.named_queries.iter_mut().map(|named| &mut named.select);
    let joined = select.joins.iter_mut().flat_map(|join| &mut join.source.branches);
    for inner in named.chain(&mut select.from.branches).chain(joined) {
        prepare(inner, has_time, options)?;
    }
    let calls = spanning_calls(select);
    let Some((_, call)) = calls.first().filter(|_| select.window.is_none()) else { return Ok(()) };
    // For a counter, the order of the rows is enough.
    if let Some((name, call)) = calls.iter().find(|(name, _)| !has_time && *name != "increase") {
        return Err(
            Diagnostic::at(&call.span, format!("{name}() needs the rows' times")).with_help("give `--time COLUMN`")
        );
    }
    let span = call.span.clone();
    select.from.is_bounded = false;
    select.window = Some(Window {
        kind: WindowKind::Calendar(Calendar::Recording),
        filter: None,
        when: None,
        partition_by: Vec::new(),
        linear_fill: None,
        is_streamsql: false,
        span,
    });
    // An answer for the whole file must not depend on how the file is sorted. `--late` bounds the memory for that.
    if options.late_tolerance == PlanOptions::default().late_tolerance {
        options.late_tolerance = Duration::from_millis(MAX_WINDOW);
    }
    Ok(())
}

fn spanning_calls(select: &Select) -> Vec<(&'static str, &Expr)> {
    let items = select.items.iter().map(|item| &item.expr);
    let mut unvisited: Vec<_> =
        items.chain(&select.having).chain(select.order_by.iter().map(|key| &key.expr)).collect();
    let mut calls = Vec::new();
    while let Some(expr) = unvisited.pop() {
        if let ExprKind::Call(call) = &expr.kind
            && let Ok(function) = Function::find(&call.function)
            && function.spans_windows()
        {
            calls.push((function.name, expr));
        }
        unvisited.extend(expr.children());
    }
    calls
}

//! A query with `increase`, `duration` or their like and no window, which can only mean the whole recording.

use std::time::Duration;

use brooklet_core::diagnostic::Diagnostic;
use brooklet_plan::{PlanOptions, over_whole_series, spanning_calls};
use brooklet_sql::{MAX_WINDOW, Select};

/// Gives each such query, inner ones too, the window that ends with the recording. `has_time` says whether `--time` was given.
pub fn prepare(select: &mut Select, has_time: bool, options: &mut PlanOptions) -> Result<(), Diagnostic> {
    let has_time = has_time || select.with.iter().any(|option| option.name.text.eq_ignore_ascii_case("TIMESTAMP"));
    let named = select.named_queries.iter_mut().map(|named| &mut named.select);
    let joined = select.joins.iter_mut().flat_map(|join| &mut join.source.branches);
    for inner in named.chain(&mut select.from.branches).chain(joined) {
        prepare(inner, has_time, options)?;
    }
    let Some(windowed) = over_whole_series(select) else { return Ok(()) };
    // For a counter, the order of the rows is enough.
    let timed_call = spanning_calls(select).into_iter().find(|(function, _)| function.name != "increase");
    if let Some((function, call)) = timed_call.filter(|_| !has_time) {
        let problem = format!("{}() needs the rows' times", function.name);
        return Err(Diagnostic::at(&call.span, problem).with_help("give `--time COLUMN`"));
    }
    *select = windowed;
    select.from.is_bounded = false;
    // An answer for the whole file must not depend on how the file is sorted. `--late` bounds the memory for that.
    if options.late_tolerance == PlanOptions::default().late_tolerance {
        options.late_tolerance = Duration::from_millis(MAX_WINDOW);
    }
    Ok(())
}

//! Completes a test with what comes out of it.

use std::path::Path;

use serde_json::Value as Json;
use tracing::subscriber::{NoSubscriber, with_default};

use super::bench::{Bench, Rules, Unready};
use super::compare::{ANY, Output};
use super::script::{self, Action, Test};
use super::{Flaw, paused_runtime};
use crate::offline::Site;
use crate::rule_files::Submission;

/// Blocking. Adds to `steps`, which are of one test, an `expect` for each of `subjects`, and one for any errors.
pub fn with_expectations(site: &Site, rules: &Submission, steps: &str, subjects: &[String]) -> Result<String, Flaw> {
    let expects = subjects.iter().map(String::as_str).chain(["errors"]).map(|subject| format!("expect {subject}\n"));
    let expects: Vec<_> = expects.collect();
    let tests = script::parse(&format!("{steps}{}", expects.concat()))?;
    let run = || {
        let runtime = paused_runtime().map_err(|error| Flaw::new(1, error.to_string()))?;
        // The log would take these rules for the server's own.
        with_default(NoSubscriber::default(), || runtime.block_on(outputs_of(site, rules, &tests[0])))
    };
    // What differs between two runs, such as a random id, cannot be expected.
    let first_run = run()?;
    let second_run = run()?;

    let mut text = steps.to_owned();
    for (position, (outputs, again)) in first_run.into_iter().zip(second_run).enumerate() {
        let is_needless = position == subjects.len() && outputs.is_empty() && !subjects.is_empty();
        if !is_needless {
            text += &expects[position];
        }
        for (index, output) in outputs.into_iter().enumerate() {
            text += &format!("  {}\n", masked(output, again.get(index)).line());
        }
    }
    Ok(text)
}

/// What each `expect` of the test is given.
async fn outputs_of(site: &Site, rules: &Submission, test: &Test) -> Result<Vec<Vec<Output>>, Flaw> {
    let bench = Bench::set_up(site, Rules::Given(rules), Path::new(""), test).await;
    let mut bench = bench.map_err(|unready| match unready {
        Unready::Test(flaw) => flaw,
        Unready::Rules(problems) => Flaw::new(test.line, problems.iter().map(|it| it.to_string()).collect::<String>()),
    })?;
    let mut all = Vec::new();
    for step in &test.steps {
        let outputs = bench.take_step(step).await?;
        all.extend(matches!(step.action, Action::Expect(_)).then_some(outputs));
    }
    bench.take_down().await;
    Ok(all)
}

fn masked(output: Output, again: Option<&Output>) -> Output {
    let as_json = |output: &Output| serde_json::from_slice::<Json>(&output.payload).ok();
    match (as_json(&output), again.and_then(as_json)) {
        (Some(mut first), Some(second)) if first != second => {
            mask(&mut first, &second);
            Output { payload: first.to_string().into(), ..output }
        }
        _ => output,
    }
}

fn mask(first: &mut Json, second: &Json) {
    match first {
        _ if *first == *second => {}
        Json::Object(members) => members.iter_mut().for_each(|(name, value)| mask(value, &second[name])),
        Json::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| mask(item, &second[index])),
        _ => *first = ANY.into(),
    }
}

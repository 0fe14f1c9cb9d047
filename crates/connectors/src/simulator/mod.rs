//! A source that plays a list of rows, one for each tick and the first at once.

mod connector;
#[cfg(test)]
pub(crate) mod contract;
pub(crate) mod descriptor;
mod lookup;

use std::sync::Arc;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{Batch, Envelope, Row};
use brooklet_core::settings::{Props, SettingError};
use serde_json::{Value as Json, json};
use tokio::time::MissedTickBehavior;

pub(crate) use self::connector::register;
use brooklet_connector::{Capabilities, Connectivity, OpenSource, Outlet, Source, SourceOffset, polling};

#[derive(Clone)]
struct Simulator {
    rows: Arc<[Row]>,
    interval: Duration,
    repeats: bool,
    clock: Clock,
}

fn source(props: &mut Props, clock: Clock) -> Result<Box<dyn Source>, SettingError> {
    let data = props.take_or("data", json!({"temperature": 22.5, "humidity": 50}))?;
    let items = match &data {
        Json::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    let rows: Option<Arc<[Row]>> = items.iter().map(|item| item.as_object().map(Row::from_json)).collect();
    let Some(rows) = rows.filter(|rows| !rows.is_empty()) else {
        return Err(SettingError::about(
            "data",
            r#"`data` must be a list of one or more objects, such as [{"level": 7}]"#,
        ));
    };
    let interval = props.take_or("interval", Duration::from_secs(1))?;
    if interval < Duration::from_millis(1) {
        return Err(SettingError::about("interval", "`interval` must be at least 1 ms"));
    }
    Ok(Box::new(Simulator { rows, interval, repeats: props.take_or("loop", true)?, clock }))
}

impl Source for Simulator {
    fn is_pushed(&self) -> bool {
        false
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { is_not_replayable: true, ..Default::default() }
    }

    fn open(
        &self,
        outlet: Arc<dyn Outlet>,
        connectivity: Arc<Connectivity>,
        offset: Option<SourceOffset>,
    ) -> Box<dyn OpenSource> {
        let Self { rows, interval, repeats, clock } = self.clone();
        let marked = offset.and_then(|bytes| String::from_utf8(bytes).ok()?.parse().ok());
        let mut next: usize = marked.filter(|&next| next < rows.len()).unwrap_or(0);
        connectivity.up();
        outlet.caught_up();
        polling::spawn(|stop| async move {
            let mut ticks = polling::Ticks::new(interval, MissedTickBehavior::Delay, stop);
            while ticks.wait().await {
                outlet.send(Batch::of_rows([&rows[next]], Envelope::at(clock.now()))).await;
                next = (next + 1) % rows.len();
                if next == 0 && !repeats {
                    outlet.end(Ok(()));
                    return None;
                }
            }
            Some(next.to_string().into_bytes())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use brooklet_connector::polling::testing::Transcript;

    fn simulator(props: Json) -> Result<Box<dyn Source>, SettingError> {
        source(&mut Props::new(props.as_object().unwrap()), Clock::virtual_from(0))
    }

    #[tokio::test(start_paused = true)]
    async fn rows_come_a_tick_apart_and_then_end() {
        let source = simulator(json!({"data": [{"n": 1}, {"n": 2}], "interval": "50ms", "loop": false})).unwrap();
        let lines = Transcript::of(&*source, None).take(9).await;
        assert_eq!(lines, ["caught up", r#"0 {"n":1}"#, r#"50 {"n":2}"#, "end"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_loop_resumes_at_its_offset() {
        let source = simulator(json!({"data": [{"n": 1}, {"n": 2}]})).unwrap();
        let mut first = Transcript::of(&*source, None);
        first.take(2).await;
        let (offset, _) = first.close().await;
        let lines = Transcript::of(&*source, offset).take(3).await;
        assert_eq!(lines, ["caught up", r#"0 {"n":2}"#, r#"1000 {"n":1}"#]);
    }

    #[test]
    fn what_cannot_be_played_is_refused() {
        for (name, value) in [("data", json!([])), ("data", json!([1])), ("interval", json!(0))] {
            assert!(simulator(json!({name: value})).err().unwrap().to_string().contains(name));
        }
    }
}

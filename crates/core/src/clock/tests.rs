use super::*;

const HOUR: i64 = 3_600_000;
const START: Timestamp = 100 * HOUR;
const SECOND: Duration = Duration::from_secs(1);

#[tokio::test(start_paused = true)]
async fn a_step_is_told_from_the_passing_of_time() {
    let wall = SettableClock::new(START);
    let clock = Clock::Settable(wall);
    let steady = clock.steady(0);
    tokio::time::sleep(5 * SECOND).await;
    assert_eq!(clock.read(), Reading { now: START + 5000, stepped: 0 });
    wall.step(-HOUR);
    assert_eq!(clock.read(), Reading { now: START + 5000 - HOUR, stepped: -HOUR });
    assert_eq!(steady.now(), START + 5000);
}

#[tokio::test(start_paused = true)]
async fn times_from_before_a_step_are_restated_to_be_as_long_ago() {
    for steps in [[HOUR, HOUR], [-HOUR, -HOUR], [HOUR, -3 * HOUR], [-HOUR, HOUR / 2]] {
        let wall = SettableClock::new(START);
        let clock = Clock::Settable(wall);
        let mut stamps = vec![clock.now()];
        for by in steps {
            tokio::time::sleep(SECOND).await;
            wall.step(by);
            stamps.push(clock.now());
        }
        let timeline = clock.timeline();
        let ages: Vec<_> = stamps.iter().map(|&stamp| clock.now() - timeline.restate(stamp)).collect();
        assert_eq!(ages, [2000, 1000, 0], "{steps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_either_way_ends_a_sleep() {
    for by in [HOUR, -HOUR] {
        let wall = SettableClock::new(START);
        let started = Instant::now();
        let step = async {
            tokio::time::sleep(SECOND).await;
            wall.step(by);
        };
        tokio::join!(Clock::Settable(wall).sleep_until(START + 2 * HOUR), step);
        assert_eq!(started.elapsed(), SECOND);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_forward_ages_nothing() {
    let wall = SettableClock::new(START);
    let clock = Clock::Settable(wall);
    tokio::time::sleep(SECOND).await;
    wall.step(HOUR);
    assert_eq!(clock.timeline().horizon(3000), START - 2000);
    tokio::time::sleep(4 * SECOND).await;
    assert_eq!(clock.timeline().horizon(3000), START + HOUR + 2000);
}

//! The policy against scripted receivers, on a virtual clock.

use std::ops::Range;
use std::time::Duration;

use brooklet_core::clock::Clock;
use brooklet_core::data::{EncodedMessage, EncodedMessages, RowError};
use tokio::time::Instant;

use super::in_memory::MemoryOutbox;
use super::{DeliverySettings, Destinations, TimedMessage};
use crate::{BoxFuture, DeliveryError, DeliveryProgress, Transport};

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Take,
    Refuse,
    Fail,
    Busy,
    RetryAfter(u64),
    Unreachable,
    Stall,
}

/// One message as a receiver meets it.
struct Request<'a> {
    number: u32,
    destination: &'a str,
    /// Since the test began.
    millis: u64,
}

struct Receiver {
    answer: Box<dyn FnMut(Request<'_>) -> Answer + Send>,
    start: Instant,
    round_trip: Duration,
    /// Whether a failure costs the answers to the earlier messages of its delivery, as a hang-up does.
    is_pipelined: bool,
    /// Each number that was taken, and when.
    taken: Vec<(u32, u64)>,
    requests: usize,
    withdrawals: usize,
}

fn number_in(payload: &[u8]) -> u32 {
    u32::from_be_bytes(payload.try_into().unwrap())
}

impl Transport for Receiver {
    fn deliver<'a>(
        &'a mut self,
        messages: &'a EncodedMessages,
        progress: &'a mut DeliveryProgress,
    ) -> BoxFuture<'a, Result<(), DeliveryError>> {
        Box::pin(async move {
            tokio::time::sleep(self.round_trip).await;
            let before = (progress.settled, self.taken.len());
            for message in messages.iter().skip(progress.settled) {
                let number = number_in(message.payload);
                let millis = self.start.elapsed().as_millis() as u64;
                self.requests += 1;
                match (self.answer)(Request { number, destination: message.destination, millis }) {
                    Answer::Take => {
                        self.taken.push((number, millis));
                        progress.settle(None);
                    }
                    Answer::Refuse => progress.reject(RowError::new("refused")),
                    Answer::Fail => {
                        if self.is_pipelined {
                            progress.settled = before.0;
                            self.taken.truncate(before.1);
                        }
                        return Err(DeliveryError::failed("failed"));
                    }
                    Answer::Busy => return Err(DeliveryError::busy("busy")),
                    Answer::RetryAfter(seconds) => {
                        return Err(DeliveryError::failed("later").with_retry_after(Some(Duration::from_secs(seconds))));
                    }
                    Answer::Unreachable => return Err(DeliveryError::unreachable("unreachable")),
                    Answer::Stall => std::future::pending().await,
                }
            }
            Ok(())
        })
    }

    fn withdraw(&mut self) {
        self.withdrawals += 1;
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

struct Bench {
    outbox: MemoryOutbox,
    receiver: Receiver,
    clock: Clock,
}

impl Bench {
    fn new(settings: DeliverySettings, answer: impl FnMut(Request<'_>) -> Answer + Send + 'static) -> Self {
        let clock = Clock::virtual_from(1_800_000_000_000);
        let receiver = Receiver {
            answer: Box::new(answer),
            start: Instant::now(),
            round_trip: Duration::from_millis(1),
            is_pipelined: false,
            taken: Vec::new(),
            requests: 0,
            withdrawals: 0,
        };
        Self { outbox: MemoryOutbox::new(settings, clock), receiver, clock }
    }

    fn plain(answer: impl FnMut(Request<'_>) -> Answer + Send + 'static) -> Self {
        Self::new(DeliverySettings::default(), answer)
    }

    fn templated(answer: impl FnMut(Request<'_>) -> Answer + Send + 'static) -> Self {
        Self::new(DeliverySettings { destinations: Destinations::OnOneServer, ..Default::default() }, answer)
    }

    /// Each message's destination is `destination` of its number.
    fn send_to(&mut self, numbers: Range<u32>, destination: impl Fn(u32) -> String) {
        let messages = Vec::from_iter(numbers.map(|number| (destination(number), number.to_be_bytes())));
        for batch in messages.chunks(100) {
            let timed = batch.iter().map(|(destination, payload)| TimedMessage {
                encoded: EncodedMessage { destination, attributes: "", payload },
                arrival: self.clock.now(),
            });
            self.outbox.storage.backlog.push_back(timed.collect());
        }
    }

    fn send(&mut self, numbers: Range<u32>) {
        self.send_to(numbers, |_| String::new());
    }

    /// Until nothing waits, or at least so many seconds have passed since the test began.
    async fn run(&mut self, seconds: u64) {
        while self.receiver.start.elapsed().as_secs() < seconds && self.outbox.step(&mut self.receiver).await {}
    }

    fn taken(&self) -> Vec<u32> {
        self.receiver.taken.iter().map(|(number, _)| *number).collect()
    }

    fn set_aside(&self) -> Vec<u32> {
        self.outbox.storage.set_aside.iter().map(|payload| number_in(payload)).collect()
    }

    fn cause(&self) -> String {
        self.outbox.policy.waiting(1).cause.map(|cause| cause.reason).unwrap_or_default()
    }
}

fn unless(is_bad: bool, bad: Answer) -> Answer {
    if is_bad { bad } else { Answer::Take }
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_any_kind_and_length_costs_no_message_and_no_order() {
    for answer in [Answer::Fail, Answer::Busy, Answer::RetryAfter(3), Answer::Unreachable] {
        for length in [50, 400, 2_000, 600_000] {
            let mut bench = Bench::plain(move |request| unless(request.millis < length, answer));
            // A probe then meets the receiver at the same instant as the failure before it.
            bench.receiver.round_trip = Duration::ZERO;
            bench.send(0..3000);
            bench.run(700).await;
            assert_eq!(bench.taken(), Vec::from_iter(0..3000));
            assert_eq!(bench.outbox.storage.sent, 3000);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_message_is_set_aside_and_the_rest_go_on() {
    let mut bench = Bench::plain(|request| unless(request.number % 3 == 1, Answer::Refuse));
    bench.send(0..6);
    bench.run(1).await;
    assert_eq!((bench.taken(), bench.set_aside()), (vec![0, 2, 3, 5], vec![1, 4]));
}

#[tokio::test(start_paused = true)]
async fn a_message_that_alone_fails_is_found_by_a_probe() {
    for is_pipelined in [false, true] {
        let mut bench = Bench::plain(|request| unless(request.number == 500, Answer::Fail));
        bench.receiver.is_pipelined = is_pipelined;
        bench.send(0..1000);
        bench.run(10).await;
        assert_eq!(bench.set_aside(), [500]);
        assert_eq!(bench.taken(), Vec::from_iter((0..1000).filter(|&number| number != 500)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_message_is_not_blamed_until_a_later_one_is_taken() {
    let mut bench = Bench::plain(|request| unless(request.number == 0, Answer::Fail));
    bench.send(0..1);
    bench.run(60).await;
    assert_eq!((bench.outbox.waiting(), bench.cause()), (1, "failed".to_owned()));
    bench.send(1..2);
    bench.run(70).await;
    assert_eq!((bench.taken(), bench.set_aside()), (vec![1], vec![0]));
}

#[tokio::test(start_paused = true)]
async fn bad_messages_in_a_row_block_nothing() {
    let mut bench = Bench::plain(|request| unless(request.number < 10, Answer::Fail));
    bench.send(0..50);
    bench.run(60).await;
    assert_eq!(bench.set_aside(), Vec::from_iter(0..10));
    assert_eq!(bench.taken().len(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_receiver_that_takes_one_message_a_second_blames_none() {
    let mut next = 0;
    let mut bench = Bench::plain(move |request| {
        let is_early = request.millis < next;
        next = if is_early { next } else { request.millis + 1000 };
        unless(is_early, Answer::Fail)
    });
    bench.send(0..200);
    bench.run(1000).await;
    assert_eq!((bench.taken().len(), bench.set_aside()), (200, vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_receiver_is_left_alone_for_as_long_as_it_asks() {
    let mut bench = Bench::plain(|request| unless(request.millis < 5000, Answer::RetryAfter(30)));
    bench.send(0..2);
    bench.run(60).await;
    assert_eq!(bench.receiver.requests, 3);
    assert!(bench.receiver.taken[0].1 >= 30_000);
}

#[tokio::test(start_paused = true)]
async fn a_refused_message_waits_while_there_is_no_room_for_it() {
    let mut bench = Bench::plain(|request| unless(request.number < 2, Answer::Refuse));
    bench.outbox.storage.room = Some(1);
    bench.send(0..3);
    bench.run(5).await;
    bench.send(3..4);
    bench.run(10).await;
    assert_eq!((bench.taken(), bench.set_aside(), bench.outbox.waiting()), (vec![2], vec![0], 2));
    assert!(bench.cause().contains("no room to set it aside"), "{}", bench.cause());

    bench.outbox.storage.room = None;
    bench.run(20).await;
    assert_eq!((bench.taken(), bench.set_aside()), (vec![2, 3], vec![0, 1]));
}

#[tokio::test(start_paused = true)]
async fn each_destination_waits_by_itself() {
    for answer in [Answer::Fail, Answer::Busy, Answer::RetryAfter(10)] {
        let mut bench = Bench::templated(move |it| unless(it.destination == "down" && it.millis < 60_000, answer));
        // A probe then meets the receiver at the same instant as the failure before it.
        bench.receiver.round_trip = Duration::ZERO;
        // The first message for another destination is far behind the front.
        let is_down = |number| number < 2000 || number % 2 == 0;
        bench.send_to(0..2200, |number| if is_down(number) { "down" } else { "up" }.to_owned());
        bench.run(10).await;
        assert_eq!(bench.taken(), Vec::from_iter((0..2200).filter(|&number| !is_down(number))));
        assert_eq!(bench.outbox.policy.waiting(1).destinations, 1);

        bench.run(90).await;
        assert_eq!(bench.taken()[100..], Vec::from_iter((0..2200).filter(|&number| is_down(number))));
        assert_eq!(bench.outbox.policy.waiting(0), Default::default());
    }
}

#[tokio::test(start_paused = true)]
async fn destinations_that_wait_by_themselves_keep_their_order_whenever_an_outage_ends() {
    const DESTINATIONS: u32 = 20;
    for length in (5_000..10_000).step_by(130) {
        let mut bench = Bench::templated(move |request| unless(request.millis < length, Answer::Fail));
        bench.receiver.round_trip = Duration::ZERO;
        bench.send_to(0..100, |number| (number % DESTINATIONS).to_string());
        bench.run(60).await;
        assert_eq!(bench.taken().len(), 100);
        for destination in 0..DESTINATIONS {
            let taken = Vec::from_iter(bench.taken().into_iter().filter(|number| number % DESTINATIONS == destination));
            assert!(taken.is_sorted(), "{taken:?} after {length} ms");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_message_holds_up_no_other_of_its_destination() {
    let mut bench = Bench::templated(|request| unless(request.number == 0, Answer::Fail));
    bench.send_to(0..6, |number| (number % 2).to_string());
    bench.run(10).await;
    assert_eq!((bench.taken().len(), bench.set_aside()), (5, vec![0]));
}

#[tokio::test(start_paused = true)]
async fn many_destinations_that_are_down_do_not_flood_their_server() {
    let mut bench = Bench::templated(|request| unless(request.millis < 200_000, Answer::Fail));
    bench.send_to(0..1500, |number| number.to_string());
    bench.run(200).await;
    assert!(bench.receiver.requests < 200 * 25, "{}", bench.receiver.requests);
    bench.run(220).await;
    assert_eq!((bench.taken().len(), bench.set_aside()), (1500, vec![]));
}

#[tokio::test(start_paused = true)]
async fn no_message_leaves_after_its_expiry() {
    for destinations in [Destinations::One, Destinations::OnOneServer] {
        for answer in [Answer::Fail, Answer::RetryAfter(6), Answer::Unreachable, Answer::Stall] {
            let settings =
                DeliverySettings { expiry: Some(Duration::from_secs(5)), destinations, ..Default::default() };
            let mut bench = Bench::new(settings, move |request| unless(request.millis < 4900, answer));
            bench.send(0..2000);
            // These are 4 s younger.
            bench.clock = Clock::virtual_from(bench.clock.now() + 4000);
            bench.send(2000..2003);
            bench.run(60).await;
            assert!(bench.receiver.taken.iter().all(|&(number, millis)| number >= 2000 || millis < 5000));
            assert!(bench.taken().ends_with(&[2000, 2001, 2002]));
            assert_eq!(bench.outbox.storage.expired.len() + bench.taken().len(), 2003);
            assert!(answer != Answer::Stall || bench.receiver.withdrawals > 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn max_rate_is_kept_and_reached_on_slow_links_too() {
    for (rate, round_trip) in [(0.5, 1), (100.0, 1), (100.0, 400), (5000.0, 20)] {
        let mut bench = Bench::new(DeliverySettings { max_rate: Some(rate), ..Default::default() }, |_| Answer::Take);
        bench.receiver.round_trip = Duration::from_millis(round_trip);
        bench.send(0..(rate * 20.0) as u32);
        bench.run(60).await;
        for (index, &(_, millis)) in bench.receiver.taken.iter().enumerate() {
            assert!(index as f64 <= rate * millis as f64 / 1000.0, "{index} by {millis} ms at {rate}");
        }
        let (_, end) = bench.receiver.taken[(rate * 20.0) as usize - 1];
        assert!(end < 25_000, "{end} ms at {rate}");
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_a_receiver_answers_each_message_is_taken_once_or_set_aside() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut outage = (Answer::Take, 0);
        let answer = move |request: Request<'_>| {
            if request.millis >= outage.1 && random.u8(..30) == 0 {
                let kinds = [Answer::Fail, Answer::Busy, Answer::RetryAfter(1), Answer::Unreachable];
                outage = (kinds[random.usize(..4)], request.millis + random.u64(..5000));
            }
            match request.number % 97 {
                _ if request.millis < outage.1 => outage.0,
                13 => Answer::Refuse,
                50 => Answer::Fail,
                _ => Answer::Take,
            }
        };
        let mut bench = if seed % 2 == 0 { Bench::plain(answer) } else { Bench::templated(answer) };
        bench.send_to(0..400, |number| (number % 3).to_string());
        bench.run(3600).await;

        let mut all = [bench.taken(), bench.set_aside()].concat();
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..400), "seed {seed}");
        assert_eq!(bench.outbox.storage.sent, bench.taken().len(), "seed {seed}");
        assert!(bench.taken().iter().all(|number| ![13, 50].contains(&(number % 97))), "seed {seed}");
    }
}

//! The threads on which scripts run.
//!
//! QuickJS looks at its interrupt between steps, and a built-in function is one step however long it takes. So a script
//! never runs on its caller's thread: the caller waits, and walks away from a thread that is stuck.
//!
//! Invariant: one script has a bounded number of stuck threads, and a thread that has no work ends.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::failure::Failure;
use crate::instance::STACK_BYTES;

/// A caller that has waited this long hands its thread's other tasks to another thread.
const SHORT_WAIT: Duration = Duration::from_millis(1);
/// How long past its time a script has to notice its interrupt.
const GRACE: Duration = Duration::from_secs(2);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STUCK_THREADS: usize = 2;

type Job = Box<dyn FnOnce() + Send>;

struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

/// A thread that was given up, with the text of the script that it runs.
struct Stuck {
    source: Arc<str>,
    thread: JoinHandle<()>,
}

/// The workers that wait for a job. The latest is used first, so that the others can end.
static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());
static STUCK: Mutex<Vec<Stuck>> = Mutex::new(Vec::new());

/// Runs `work` for the script `source`, which is to stop by itself within `time`.
pub fn run<T: Send + 'static>(
    source: &Arc<str>,
    time: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    if stuck_threads(source) >= MAX_STUCK_THREADS {
        return Err(Failure::Stuck);
    }
    let idle = IDLE.lock().pop();
    let worker = idle.map_or_else(spawn, Ok)?;
    let (reply, replies) = mpsc::sync_channel(1);
    worker.jobs.send(Box::new(move || _ = reply.send(work()))).map_err(|_| Failure::Panic)?;
    match replies.recv_timeout(SHORT_WAIT).or_else(|_| aside(|| replies.recv_timeout(time + GRACE))) {
        Ok(outcome) => {
            IDLE.lock().push(worker);
            Ok(outcome)
        }
        Err(RecvTimeoutError::Disconnected) => Err(Failure::Panic),
        Err(RecvTimeoutError::Timeout) => {
            // Its sender is dropped here, so the thread ends as soon as the built-in function does.
            STUCK.lock().push(Stuck { source: source.clone(), thread: worker.thread });
            Err(Failure::Abandoned)
        }
    }
}

fn stuck_threads(source: &Arc<str>) -> usize {
    let mut stuck = STUCK.lock();
    stuck.retain(|stuck| !stuck.thread.is_finished());
    stuck.iter().filter(|stuck| stuck.source == *source).count()
}

fn spawn() -> Result<Worker, Failure> {
    let (jobs, queue) = mpsc::channel();
    // The half that scripts may not use is for the interpreter's own frames, and for converting values.
    let builder = thread::Builder::new().name("script".to_owned()).stack_size(2 * STACK_BYTES);
    let thread = builder.spawn(move || serve(&queue)).map_err(Failure::Thread)?;
    Ok(Worker { jobs, thread })
}

fn serve(queue: &Receiver<Job>) {
    loop {
        match queue.recv_timeout(IDLE_TIMEOUT) {
            Ok(job) => job(),
            // Leaving the list drops the sender. A worker that a caller has just taken is not there, and so stays.
            Err(RecvTimeoutError::Timeout) => {
                IDLE.lock().retain(|worker| worker.thread.thread().id() != thread::current().id());
            }
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Waits where that holds up no other task.
fn aside<T>(wait: impl FnOnce() -> T) -> T {
    let has_threads = Handle::try_current().is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
    if has_threads { tokio::task::block_in_place(wait) } else { wait() }
}

//! Starts tokio tasks without compiling tokio's task code again for each.
//!
//! tokio compiles some 8 kB of code for every type of future or closure that it is given. These functions give it a box,
//! which costs one allocation when the task starts.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::{JoinError, JoinHandle};

/// Hides the type of a task's future, for a `JoinSet` or a runtime's `Handle` to spawn.
pub fn boxed<T>(task: impl Future<Output = T> + Send + 'static) -> Pin<Box<dyn Future<Output = T> + Send>> {
    Box::pin(task)
}

/// As `tokio::spawn`. All tasks with the same type of output share their code.
#[expect(clippy::disallowed_methods)]
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    tokio::spawn(boxed(task))
}

/// As `tokio::task::spawn_blocking`: `work` starts at once, and runs to its end even if the handle is dropped.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> BlockingHandle<T> {
    let task = spawn_boxed_work(Box::new(move || Box::new(work())));
    BlockingHandle { task, output: PhantomData }
}

#[expect(clippy::disallowed_methods)]
fn spawn_boxed_work(work: Box<dyn FnOnce() -> Box<dyn Any + Send> + Send>) -> JoinHandle<Box<dyn Any + Send>> {
    tokio::task::spawn_blocking(work)
}

/// The future output of work that [`spawn_blocking`] started.
pub struct BlockingHandle<T> {
    task: JoinHandle<Box<dyn Any + Send>>,
    output: PhantomData<fn() -> T>,
}

impl<T: 'static> Future for BlockingHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let unbox = |output: Box<dyn Any + Send>| *output.downcast().expect("the work returns a `T`");
        Pin::new(&mut self.task).poll(context).map_ok(unbox)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn blocking_work_gives_its_output_or_its_panic() {
        assert_eq!(spawn_blocking(|| "done".to_owned()).await.unwrap(), "done");
        let failure = spawn_blocking::<()>(|| panic!("broken")).await.unwrap_err();
        assert_eq!(failure.into_panic().downcast_ref(), Some(&"broken"));
    }

    #[tokio::test]
    async fn blocking_work_runs_though_nobody_awaits_it() {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        drop(spawn_blocking(move || sender.send(7)));
        assert_eq!(receiver.await, Ok(7));
    }
}

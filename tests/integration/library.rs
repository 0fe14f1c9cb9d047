//! The public interface, used as a program that embeds the crate uses it.

mod engine;
mod query;

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T, brooklet::Error>, words: &str) {
    let text = outcome.expect_err(words).to_string();
    assert!(text.contains(words), "{text:?} lacks {words:?}");
}

//! The manual, followed as a reader follows it. CONTRIBUTING.md says how to write an example that these tests run.

mod examples;
mod links;
mod markdown;
mod walkthroughs;

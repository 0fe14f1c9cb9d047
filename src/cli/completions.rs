//! `brooklet completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Arguments, Failure, output};

pub fn run(shell: Shell) -> Result<(), Failure> {
    // Gathered first, because the generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "brooklet", &mut script);
    output::bytes(&script)
}

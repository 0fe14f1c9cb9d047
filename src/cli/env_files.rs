//! `--env-file`, which every command takes that fills variables in.

use std::path::PathBuf;

use crate::rule_files::{EnvFileError, SiteVariables};

#[derive(clap::Args, Clone, Default)]
pub struct EnvFiles {
    /// A file of NAME=value lines, which override the environment. Of several files, the last counts most
    #[arg(long = "env-file", value_name = "FILE")]
    env_files: Vec<PathBuf>,
}

impl EnvFiles {
    pub fn paths(&self) -> &[PathBuf] {
        &self.env_files
    }

    pub fn read(&self) -> Result<SiteVariables, EnvFileError> {
        SiteVariables::read(self.paths())
    }
}

//! What is wrong with a configuration, and where.

use std::{fmt::Display, path::Path};

use crate::text::sanitize;

/// A problem names the key and the remedy. It does not repeat the value, which may be a misplaced secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {problem}")]
pub struct ConfigError {
    place: String,
    problem: String,
}

impl ConfigError {
    pub(super) fn new(place: impl Display, problem: impl Display) -> Self {
        Self { place: sanitize(&place.to_string()), problem: sanitize(&problem.to_string()) }
    }

    pub(super) fn in_file(file: &Path, position: Option<&str>, problem: impl Display) -> Self {
        match position {
            Some(position) => Self::new(format_args!("{}, {position}", file.display()), problem),
            None => Self::new(file.display(), problem),
        }
    }

    pub(super) fn at(file: &Path, line: usize, column: usize, problem: impl Display) -> Self {
        Self::in_file(file, Some(&position(line, column)), problem)
    }
}

/// Both count from 1.
pub fn position(line: usize, column: usize) -> String {
    format!("line {line}, column {column}")
}

//! A lease as it is shown to a person: by `status`, `explain` and the dashboard.

mod explain;
mod summary;
mod terms;
#[cfg(test)]
mod tests;
mod verdict;

pub use explain::{Explanation, NO_DAEMON, explain};
pub use summary::{Health, Report, Summary, split_link};
pub use terms::Terms;
pub use verdict::Verdict;

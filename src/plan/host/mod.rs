//! The decision for one host.

//! Holds an action back until its last moment.

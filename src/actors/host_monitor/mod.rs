//! Reads the hosts, and keeps their statuses.

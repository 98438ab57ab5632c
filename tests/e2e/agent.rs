//! The ramdisk's agent and the playbooks' modules, in the lab.
//!
//! Tests start in the order of their names, and these take longest. So this module's name has to sort early.

use crate::support::tools;

/// Runs a module of `tests/lab`.
async fn lab(module: &str) {
    let mut command = tokio::process::Command::new(tools::python());
    command.args(["-B", "-m", "unittest", module]).env("PYTHONPATH", tools::repository("tests"));
    // Each wait has its own bound, and the first run also builds the ramdisk.
    let output = command.env("LAB_BINARY", env!("CARGO_BIN_EXE_hostleased")).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test]
async fn the_playbooks_modules_check_requests_hosts_and_uploads() {
    lab("lab.test_modules").await;
}

#[tokio::test]
async fn the_agents_parts_work_in_a_guest() {
    lab("lab.test_agent").await;
}

#[tokio::test]
async fn three_wrong_machines_keep_their_data_and_the_right_one_is_wiped() {
    lab("lab.test_wipe").await;
}

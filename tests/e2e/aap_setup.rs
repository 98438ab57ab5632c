//! The playbook that sets AAP up, run by ansible-core against a stand-in of the API.

use std::process::Command;

use crate::support::tools;

/// The script bounds each of its many runs of Ansible, so the whole has no deadline here.
#[test]
fn the_playbook_sets_aap_up_and_is_safe_to_repeat() {
    let script = tools::repository("tests/e2e/aap_setup/test_setup.py");
    let output = Command::new(tools::python()).arg("-B").arg(script).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

//! The lock on the state folder, and the identity kept there.

use std::path::Path;

use crate::store::{Presence, StateDir, StoreResult, format::Scope, state_dir::presence};

fn lock(folder: &Path) -> StoreResult<StateDir> {
    StateDir::lock_for(folder, &Scope::new("redfish", None))
}

#[test]
fn a_second_daemon_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let _first = lock(&folder.path().join("new/state")).unwrap();
    let error = lock(&folder.path().join("new/state")).unwrap_err().to_string();
    assert!(error.contains("already running") && error.contains("new/state"), "{error}");
}

#[test]
fn a_daemon_is_present_for_its_own_class_and_shard_while_it_runs() {
    let folder = tempfile::tempdir().unwrap();
    let seen = |class, shard| presence(folder.path(), &Scope::new(class, shard));
    assert_eq!(seen("redfish", None), Presence::Absent);
    let daemon = lock(folder.path()).unwrap();
    assert!(StateDir::lock_for(folder.path(), &Scope::new("other", None)).is_err());
    assert_eq!(seen("redfish", None), Presence::Running);
    assert_eq!([seen("other", None), seen("redfish", Some("row-a"))], [Presence::Absent; 2]);
    drop(daemon);
    // Another test's child may share the lock between its fork and its exec, which a new daemon waits out.
    let _next = StateDir::lock_for(folder.path(), &Scope::new("other", None)).unwrap();
    assert_eq!([seen("redfish", None), seen("other", None)], [Presence::Absent, Presence::Running]);
}

#[test]
fn a_lock_that_nobody_holds_is_no_daemon() {
    let folder = tempfile::tempdir().unwrap();
    let scope = Scope::new("redfish", None);
    std::fs::write(folder.path().join("lock"), scope.election_name()).unwrap();
    assert_eq!(presence(folder.path(), &scope), Presence::Absent);
}

#[test]
fn the_identity_lasts_until_its_file_is_damaged() {
    let folder = tempfile::tempdir().unwrap();
    let identity = || lock(folder.path()).unwrap().identity().to_owned();
    let first = identity();
    assert_eq!(identity(), first);
    let machine = std::process::Command::new("uname").arg("-n").output().unwrap().stdout;
    assert!(first.starts_with(&format!("{}_", String::from_utf8(machine).unwrap().trim())), "{first}");
    std::fs::write(folder.path().join("identity"), b"\xff\0").unwrap();
    let second = identity();
    assert_ne!(second, first);
    assert_eq!(identity(), second);
}

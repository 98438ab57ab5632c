//! The daemon's own folder: locked while it runs, and home to its identity in elections.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
    thread,
    time::Duration,
};

use super::{Presence, StoreError, StoreResult, format::Scope};
use crate::config::Config;

const LOCK_FILE: &str = "lock";
/// A command that looks for a daemon holds the lock for a moment, so a daemon that starts tries more than once.
const LOCK_TRIES: usize = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

/// Holds the lock until it is dropped.
#[derive(Debug)]
pub struct StateDir {
    identity: String,
    _lock: File,
}

impl StateDir {
    pub fn lock(config: &Config) -> StoreResult<Self> {
        Self::lock_for(&config.state_dir, &Scope::of(config))
    }

    pub(super) fn lock_for(path: &Path, scope: &Scope) -> StoreResult<Self> {
        create(path)?;
        let lock = File::options().create(true).append(true).open(path.join(LOCK_FILE));
        let mut lock = lock.map_err(|error| unusable(path, &error))?;
        let again = |_| {
            thread::sleep(LOCK_PAUSE);
            lock.try_lock()
        };
        (1..LOCK_TRIES).fold(lock.try_lock(), |outcome, _| outcome.or_else(again)).map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::Refused(format!(
                "another hostleased is already running on {}: stop it, or give this one its own state_dir",
                path.display()
            )),
            TryLockError::Error(error) => unusable(path, &error),
        })?;
        // On a full disk the note stays empty, which is no reason not to run.
        let _ = lock.set_len(0).and_then(|()| lock.write_all(scope.election_name().as_bytes()));
        Ok(Self { identity: identity(&path.join("identity")).map_err(|error| unusable(path, &error))?, _lock: lock })
    }

    /// The same across restarts, so that a restarted leader need not wait for its own Lease to expire.
    pub fn identity(&self) -> &str {
        &self.identity
    }
}

/// Whether a daemon of `scope` holds the lock. The file says whose it is, unless an earlier release holds it.
pub(super) fn presence(path: &Path, scope: &Scope) -> Presence {
    let mut lock = match File::open(path.join(LOCK_FILE)) {
        Ok(lock) => lock,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Presence::Absent,
        Err(_) => return Presence::Unknown,
    };
    let mut holder = String::new();
    match (lock.read_to_string(&mut holder), lock.try_lock_shared()) {
        (Err(_), _) | (_, Err(TryLockError::Error(_))) => Presence::Unknown,
        (_, Err(TryLockError::WouldBlock)) if holder.is_empty() || holder == scope.election_name() => Presence::Running,
        _ => Presence::Absent,
    }
}

/// Only its owner may look inside, since a lease's parameters may hold a tenant's secrets.
pub(super) fn create(path: &Path) -> StoreResult<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| unusable(path, &error))
}

fn unusable(path: &Path, error: &io::Error) -> StoreError {
    StoreError::Refused(format!(
        "cannot use {}: {error}; set state_dir to a folder that this user may write",
        path.display()
    ))
}

/// A lost or damaged file costs one wait for the Lease to expire, so it is simply made anew.
fn identity(file: &Path) -> io::Result<String> {
    let stored = fs::read_to_string(file).ok().and_then(|text| uuid::Uuid::try_parse(text.trim()).ok());
    let id = stored.unwrap_or_else(uuid::Uuid::new_v4);
    if stored.is_none() {
        fs::write(file, format!("{id}\n"))?;
    }
    // The machine's name tells operators who leads, and keeps clones of one disk apart.
    Ok(format!("{}_{id}", rustix::system::uname().nodename().to_string_lossy()))
}

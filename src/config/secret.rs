//! A password or token that lives in a file and may change while we run.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::{Mutex, RwLock};
use secrecy::{ExposeSecret, SecretString};

use super::text;

const MAX_SECRET_MIB: u64 = 1;

/// A reload gets the same `Secret` for the same file, so that a client built before it still sees later rotations.
static IN_USE: Mutex<BTreeMap<PathBuf, Weak<SecretFile>>> = Mutex::new(BTreeMap::new());

/// Clones share one value. Two are equal when they come from the same file.
#[derive(Clone, Debug)]
pub struct Secret(Arc<SecretFile>);

#[derive(Debug)]
struct SecretFile {
    path: PathBuf,
    value: RwLock<SecretString>,
}

impl Secret {
    pub fn new(path: impl Into<PathBuf>, value: &str) -> Self {
        Self(Arc::new(SecretFile { path: path.into(), value: RwLock::new(value.into()) }))
    }

    pub(super) fn read(path: &Path) -> io::Result<Self> {
        let value = read_value(path)?;
        let mut in_use = IN_USE.lock();
        let secret = in_use.get(path).and_then(Weak::upgrade).map_or_else(|| Self::new(path, ""), Self);
        secret.replace(value.expose_secret());
        in_use.insert(path.into(), Arc::downgrade(&secret.0));
        Ok(secret)
    }

    /// Returns whether the value changed. A file caught missing or empty in mid-rotation leaves the old value.
    pub(super) fn refresh(&self) -> bool {
        read_value(self.path()).is_ok_and(|value| self.replace(value.expose_secret()))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0.path
    }

    /// The value now. Ask again for each use, so that a rotation takes effect.
    pub fn current(&self) -> SecretString {
        self.0.value.read().clone()
    }

    /// Returns whether the value changed.
    pub fn replace(&self, value: &str) -> bool {
        let mut held = self.0.value.write();
        let changed = held.expose_secret() != value;
        *held = value.into();
        changed
    }
}

fn read_value(path: &Path) -> io::Result<SecretString> {
    let contents = SecretString::from(text::decode(&text::read_bytes(path, MAX_SECRET_MIB)?)?);
    match contents.expose_secret().trim_end_matches('\n') {
        "" => Err(io::Error::other("it is empty; write the secret into it")),
        value if value.contains('\n') => Err(io::Error::other("it has several lines; keep only the secret")),
        value => Ok(value.into()),
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.path == other.0.path
    }
}

impl Eq for Secret {}

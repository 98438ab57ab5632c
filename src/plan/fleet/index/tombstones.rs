//! Keeps a late watch from undoing a newer change to an object that is stored for a host.

use std::collections::BTreeMap;

use crate::lease::Version;

/// The last version of each deleted object.
#[derive(Clone, Debug, Default)]
pub struct Tombstones(BTreeMap<String, Version>);

impl Tombstones {
    /// Whether an object of this version is to replace the one that is `held`, or was deleted.
    pub fn admit(&mut self, host: &str, held: Option<Version>, version: Option<Version>) -> bool {
        let known = held.or(self.0.get(host).copied());
        let is_newer = known.is_none() || version > known;
        if is_newer {
            self.0.remove(host);
        }
        is_newer
    }

    /// Whether a deletion at this version is of the object that is `held`, and not of an earlier one.
    pub fn bury(&mut self, host: &str, held: Option<Version>, version: Version) -> bool {
        let is_current = held <= Some(version);
        if is_current {
            let last = self.0.entry(host.to_owned()).or_default();
            *last = version.max(*last);
        }
        is_current
    }
}

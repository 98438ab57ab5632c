//! The daemon's own objects. A store keeps each as a text with a version, and this file gives the texts their meaning.
//! docs/storage.md has the formats.

use std::collections::BTreeMap;

use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use strum::{Display, EnumIter, IntoStaticStr};

use super::{Change, LeaseStore, StoreResult, wipes};
use crate::{
    host::{Cordon, HostStatus},
    lease::{Guard, HostRecord, Kind, LeaseKey, Version, versioned},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ObjectKind {
    /// A host record.
    Host,
    Cordon,
    Status,
    Wipe,
    Guard,
    History,
    Usage,
}

impl ObjectKind {
    /// Whether its id is a host's.
    pub fn is_of_a_host(self) -> bool {
        matches!(self, Self::Host | Self::Cordon | Self::Status | Self::Wipe)
    }

    /// A log is in no list and no watch.
    pub fn is_log(self) -> bool {
        matches!(self, Self::History | Self::Usage)
    }

    /// What a list or a watch makes of an object that it finds. `lease_kind` is the store's.
    pub fn stored(self, id: &str, object: &Object, lease_kind: Kind) -> Option<Change> {
        Some(match self {
            Self::Host => Change::Record(HostObject::read(id, object)),
            Self::Cordon => Change::Cordon(HostObject::read(id, object)),
            Self::Status => Change::HostStatus(Box::new(HostObject::read(id, object))),
            Self::Wipe => Change::Lease(wipes::read(lease_kind, id, object).into()),
            Self::Guard => Change::Guard(read_guard(object)),
            Self::History | Self::Usage => return None,
        })
    }

    /// What a watch makes of an object's removal.
    pub fn gone(self, id: &str, Object { uid, version, .. }: Object) -> Option<Change> {
        let host = id.to_owned();
        Some(match self {
            Self::Host => Change::RecordGone { host, version },
            Self::Cordon => Change::CordonGone { host, version },
            Self::Status => Change::HostStatusGone { host, version },
            Self::Wipe => Change::LeaseGone { key: LeaseKey::of_wipe(id), uid },
            Self::Guard => Change::Guard(Guard::default()),
            Self::History | Self::Usage => return None,
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Object {
    pub body: String,
    pub version: Version,
    /// Tells a wipe from an earlier one of the same host. Others may have none.
    pub uid: String,
}

/// Something of which each host has at most one.
pub trait HostObject: Serialize + DeserializeOwned {
    const KIND: ObjectKind;

    fn host(&self) -> &str;
    fn version(&self) -> Option<Version>;
    fn with_version(self, version: Option<Version>) -> Self;
    /// What stands for a body that is damaged, or that a later release wrote.
    fn unreadable(host: String) -> Self;

    fn read(host: &str, object: &Object) -> Self {
        let readable = versioned::decode::<Self>(&object.body).ok().filter(|it| it.host() == host);
        readable.unwrap_or_else(|| Self::unreadable(host.to_owned())).with_version(Some(object.version))
    }
}

macro_rules! host_object {
    ($type:ty, $kind:ident, $unreadable:expr) => {
        impl HostObject for $type {
            const KIND: ObjectKind = ObjectKind::$kind;

            fn host(&self) -> &str {
                &self.host
            }

            fn version(&self) -> Option<Version> {
                self.version
            }

            fn with_version(self, version: Option<Version>) -> Self {
                Self { version, ..self }
            }

            fn unreadable(host: String) -> Self {
                Self { host, ..$unreadable }
            }
        }
    };
}

const UNREADABLE_CORDON: &str = "Its cordon is damaged, or was written by a later release.";

host_object!(HostRecord, Host, Self { unreadable: true, ..Self::default() });
host_object!(Cordon, Cordon, Self { maintenance: true, note: UNREADABLE_CORDON.into(), ..Self::default() });
// The next reading replaces it.
host_object!(HostStatus, Status, Self::default());

/// A guard is open only if it says so in full.
pub fn read_guard(Object { body, version, .. }: &Object) -> Guard {
    let fields = versioned::decode::<BTreeMap<String, IgnoredAny>>(body).unwrap_or_default();
    let guard =
        versioned::decode(body).ok().filter(|_| fields.contains_key("tripped") && fields.contains_key("recent"));
    Guard { version: Some(*version), ..guard.unwrap_or(Guard { tripped: true, ..Guard::default() }) }
}

impl dyn LeaseStore + '_ {
    /// Reads from the store itself, never from a cache.
    pub async fn load<T: HostObject>(&self, host: &str) -> StoreResult<Option<T>> {
        Ok(self.get_object(T::KIND, host).await?.map(|object| T::read(host, &object)))
    }

    /// Creates the object if it has no version, else replaces that version. One that is gone is a conflict.
    pub async fn save<T: HostObject>(&self, object: &T) -> StoreResult<T> {
        let stored = self.put_object(T::KIND, object.host(), versioned::encode(object), object.version()).await?;
        Ok(T::read(object.host(), &stored))
    }

    /// Succeeds if the object is already gone.
    pub async fn remove<T: HostObject>(&self, object: &T) -> StoreResult<()> {
        self.delete_object(T::KIND, object.host(), object.version().unwrap_or_default()).await
    }

    pub async fn get_record(&self, host: &str) -> StoreResult<Option<HostRecord>> {
        self.load(host).await
    }

    pub async fn put_record(&self, record: &HostRecord) -> StoreResult<HostRecord> {
        self.save(record).await
    }

    pub async fn delete_record(&self, record: &HostRecord) -> StoreResult<()> {
        self.remove(record).await
    }

    /// An unreadable guard comes as a tripped one.
    pub async fn get_guard(&self) -> StoreResult<Guard> {
        Ok(self.get_object(ObjectKind::Guard, &self.guard_id()).await?.as_ref().map(read_guard).unwrap_or_default())
    }

    /// As `save`.
    pub async fn put_guard(&self, guard: &Guard) -> StoreResult<Guard> {
        let (id, body) = (self.guard_id(), versioned::encode(guard));
        Ok(read_guard(&self.put_object(ObjectKind::Guard, &id, body, guard.version).await?))
    }
}

//! The daemon's own objects as rows. The logs have a table of their own, which no list or follower reads.

use strum::IntoEnumIterator;

use super::database::{DatabaseError, Key, Row, Tables};
use crate::{
    lease::Version,
    store::{Object, ObjectKind, StoreError},
};

fn collection(kind: ObjectKind) -> &'static str {
    match kind {
        ObjectKind::Host => "hosts",
        ObjectKind::Cordon => "cordons",
        ObjectKind::Status => "statuses",
        ObjectKind::Wipe => "wipes",
        ObjectKind::Guard => "guards",
        ObjectKind::History => "history",
        ObjectKind::Usage => "usage",
    }
}

pub fn kind(key: &Key) -> Option<ObjectKind> {
    ObjectKind::iter().find(|kind| collection(*kind) == key.collection)
}

impl From<Row> for Object {
    fn from(row: Row) -> Self {
        Self { body: row.body.unwrap_or_default(), version: row.version, uid: row.uid }
    }
}

fn key(kind: ObjectKind, id: &str) -> Key {
    Key { collection: collection(kind).into(), namespace: String::new(), name: id.into() }
}

fn row(tables: Tables, kind: ObjectKind, id: &str) -> Result<Option<Row>, DatabaseError> {
    if kind.is_log() { tables.get_page(&key(kind, id)) } else { tables.get(&key(kind, id)) }
}

pub fn get(tables: Tables, kind: ObjectKind, id: &str) -> Result<Option<Object>, DatabaseError> {
    Ok(row(tables, kind, id)?.map(Object::from))
}

pub fn put(
    tables: Tables,
    kind: ObjectKind,
    id: &str,
    body: String,
    expected: Option<Version>,
) -> Result<Object, DatabaseError> {
    let uid = match get(tables, kind, id)? {
        stored if stored.as_ref().map(|object| object.version) != expected => return Err(StoreError::Conflict.into()),
        Some(object) if object.body == body => return Ok(object),
        Some(object) => object.uid,
        None if kind == ObjectKind::Wipe => uuid::Uuid::new_v4().to_string(),
        None => String::new(),
    };
    let (key, version) = (key(kind, id), tables.next_version()?);
    if kind.is_log() {
        tables.put_page(&key, version, &body)?;
    } else {
        tables.put(&key, &uid, version, &body)?;
    }
    Ok(Object { body, version, uid })
}

pub fn delete(tables: Tables, kind: ObjectKind, id: &str, expected: Version) -> Result<(), DatabaseError> {
    match row(tables, kind, id)? {
        Some(row) if row.version != expected => Err(StoreError::Conflict.into()),
        Some(row) if kind.is_log() => tables.remove_page(&row.key),
        Some(row) => tables.remove(&row),
        None => Ok(()),
    }
}

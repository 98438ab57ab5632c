//! Makes `store.db`, and tells a sound one from what is left of one. SQLite would take an emptied file for a new one,
//! so a new file gets its name only once it is whole.

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown},
    path::Path,
    time::Duration,
};

use rusqlite::{Connection, OpenFlags};

use super::database::DatabaseError;
use crate::store::{StoreError, StoreResult, state_dir};

pub const NAME: &str = "store.db";
const SCHEMA: &str = include_str!("schema.sql");
const SCHEMA_VERSION: i64 = 1;
/// How long to wait for another process's write.
const BUSY_LIMIT: Duration = Duration::from_secs(5);
/// SQLite writes whole pages, and a store's are of this size.
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfAbsent {
    Create,
    Leave,
}

/// `None` if there is no store yet.
pub fn connect(path: &Path, if_absent: IfAbsent) -> Result<Option<Connection>, DatabaseError> {
    let folder = path.parent().unwrap_or(path);
    if if_absent == IfAbsent::Create {
        state_dir::create(folder)?;
    }
    // One process at a time, since SQLite does not wait for its turn to switch a file to WAL.
    let turn = File::open(folder);
    let _ = turn.as_ref().map(File::lock);
    if !path.try_exists().map_err(|error| unusable(path, &error))? {
        if fs::metadata(path.with_extension("db-wal")).is_ok_and(|log| log.len() > 0) {
            return Err(damaged(path, "it is gone, but its log is still there").into());
        }
        if if_absent == IfAbsent::Leave {
            return Ok(None);
        }
        create(folder, path)?;
    }
    check_length(path)?;
    let connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
    connection.busy_timeout(BUSY_LIMIT)?;
    check_schema(path, &connection)?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    Ok(Some(connection))
}

/// What is read while there is no file.
pub fn empty_store() -> Result<Connection, DatabaseError> {
    let connection = Connection::open_in_memory()?;
    connection.execute_batch(SCHEMA)?;
    Ok(connection)
}

fn create(folder: &Path, path: &Path) -> Result<(), DatabaseError> {
    let failed = |error| unusable(path, &error);
    let mut builder = tempfile::Builder::new();
    let draft =
        builder.prefix(".new-").permissions(Permissions::from_mode(0o660)).tempfile_in(folder).map_err(failed)?;
    // Otherwise a command run with sudo would leave the daemon a file that it cannot write. Only root can, or need, do it.
    let owner = fs::metadata(folder).map_err(failed)?;
    let _ = fchown(&draft, Some(owner.uid()), Some(owner.gid()));
    Connection::open(&draft)?.execute_batch(&format!("BEGIN; {SCHEMA} COMMIT;"))?;
    draft.persist_noclobber(path).map_err(|refusal| failed(refusal.error))?;
    Ok(File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?)
}

/// SQLite reads the missing end of a file as zeros, and deletes the log of an empty one.
pub fn check_length(path: &Path) -> StoreResult<()> {
    match fs::metadata(path).map(|file| file.len()) {
        Ok(length) if length > 0 && length % PAGE_BYTES == 0 => Ok(()),
        Ok(length) => Err(damaged(path, &format!("it is cut short at {length} bytes"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(damaged(path, "it is gone")),
        Err(error) => Err(unusable(path, &error)),
    }
}

fn check_schema(path: &Path, connection: &Connection) -> Result<(), DatabaseError> {
    let problem = match connection.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0 | SCHEMA_VERSION if !connection.table_exists(None, "objects")? => {
            return Err(damaged(path, "its tables are gone").into());
        }
        SCHEMA_VERSION => return Ok(()),
        0 => "has lost its schema number, as in an SQL dump: set `PRAGMA user_version` to that of the original".into(),
        other => format!("has schema {other}, which a later release wrote: upgrade hostleased"),
    };
    Err(StoreError::Refused(format!("{} {problem}", path.display())).into())
}

pub fn damaged(path: &Path, how: &str) -> StoreError {
    StoreError::Refused(format!(
        "{} is damaged: {how}; restore it from a backup. To start afresh, with every host counted as free and clean, \
         move {NAME} and {NAME}-wal away",
        path.display()
    ))
}

pub fn unusable(path: &Path, error: &dyn std::error::Error) -> StoreError {
    StoreError::Refused(format!("cannot use {}: {error}; run as the user who owns state_dir", path.display()))
}

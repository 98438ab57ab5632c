//! The SQLite file: versioned rows, shared between processes and used off the async thread.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, TransactionBehavior, params};
use tokio::sync::watch;

use super::{
    file::{self, IfAbsent},
    worker::Worker,
};
use crate::{
    lease::Version,
    store::{Event, StoreError, StoreResult},
};

const DEADLINE: Duration = Duration::from_secs(15);
/// For how many versions a removal is remembered, and how many events are kept.
const HISTORY: i64 = 100_000;
const LOGS_SCHEMA: &str = include_str!("logs.sql");
/// A follower reads about this much at a time.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub collection: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub key: Key,
    pub uid: String,
    pub version: Version,
    /// `None` for a removal.
    pub body: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
}

#[derive(Clone)]
pub struct Database {
    path: Arc<PathBuf>,
    /// `None` while there is no file.
    connection: Arc<Mutex<Option<Connection>>>,
    worker: Arc<Worker>,
    /// Wakes this process's followers. Those of other processes poll.
    pub written: watch::Sender<()>,
}

impl Database {
    /// Refuses a damaged file at once. A missing one reads as empty, and the first write creates it.
    pub async fn open(folder: &Path, if_absent: IfAbsent) -> StoreResult<Self> {
        let path = Arc::new(folder.join(file::NAME));
        let worker = Arc::new(Worker::new().map_err(|error| unavailable(&path, error))?);
        let database = Self { path, connection: Arc::default(), worker, written: watch::Sender::new(()) };
        database.run(if_absent, |_| Ok(())).await?;
        Ok(database)
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(Tables) -> Result<T, DatabaseError> + Send + 'static,
    ) -> StoreResult<T> {
        self.run(IfAbsent::Leave, |connection| work(Tables(&*connection.transaction()?))).await
    }

    /// All of `work` is on the disk when this returns, or none of it.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(Tables) -> Result<T, DatabaseError> + Send + 'static,
    ) -> StoreResult<T> {
        let outcome = self.run(IfAbsent::Create, |connection| commit(connection, "FULL", work)).await?;
        self.written.send_replace(());
        Ok(outcome)
    }

    /// As `write`, but all of `work` is undone, and a missing file is not created.
    pub async fn rehearse<T: Send + 'static>(
        &self,
        work: impl FnOnce(Tables) -> Result<T, DatabaseError> + Send + 'static,
    ) -> StoreResult<T> {
        self.run(IfAbsent::Leave, |connection| {
            work(Tables(&*connection.transaction_with_behavior(TransactionBehavior::Immediate)?))
        })
        .await
    }

    /// An event is not worth a wait for the disk.
    pub async fn add_event(&self, event: Event) -> StoreResult<()> {
        self.run(IfAbsent::Create, move |connection| commit(connection, "NORMAL", |tables| tables.add_event(&event)))
            .await
    }

    async fn run<T: Send + 'static>(
        &self,
        if_absent: IfAbsent,
        work: impl FnOnce(&mut Connection) -> Result<T, DatabaseError> + Send + 'static,
    ) -> StoreResult<T> {
        let (path, connection, waiting) = (self.path.clone(), self.connection.clone(), Arc::new(()));
        let caller = Arc::downgrade(&waiting);
        let call = self.worker.run(move || {
            let mut connection = connection.lock();
            caller.upgrade().ok_or_else(|| StoreError::Unavailable("its caller has given up".into()))?;
            match *connection {
                Some(_) => file::check_length(&path)?,
                None => *connection = file::connect(&path, if_absent)?,
            }
            match &mut *connection {
                Some(connection) => work(connection),
                None => work(&mut file::empty_store()?),
            }
        });
        let late = |_| StoreError::Unavailable(format!("{} did not answer within {DEADLINE:?}", self.path.display()));
        let outcome = tokio::time::timeout(DEADLINE, call).await.map_err(late)?;
        outcome.map_err(|error| unavailable(&self.path, error))?.map_err(|error| classify(&self.path, error))
    }
}

fn classify(path: &Path, error: DatabaseError) -> StoreError {
    let error = match error {
        DatabaseError::Store(error) => return error,
        DatabaseError::Sqlite(error) => error,
    };
    match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => file::unusable(path, &error),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => file::damaged(path, &error.to_string()),
        _ => unavailable(path, error),
    }
}

fn unavailable(path: &Path, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("{}: {cause}", path.display()))
}

fn commit<T>(
    connection: &mut Connection,
    synchronous: &str,
    work: impl FnOnce(Tables) -> Result<T, DatabaseError>,
) -> Result<T, DatabaseError> {
    connection.pragma_update(None, "synchronous", synchronous)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcome = work(Tables(&transaction))?;
    transaction.commit()?;
    Ok(outcome)
}

/// The tables, within one transaction.
#[derive(Clone, Copy)]
pub struct Tables<'a>(&'a Connection);

const COLUMNS: &str = "collection, namespace, name, uid, version";
const AT_KEY: &str = "collection = ?1 AND namespace = ?2 AND name = ?3";

fn version(row: &rusqlite::Row, column: usize) -> rusqlite::Result<Version> {
    row.get(column).map(i64::cast_unsigned)
}

fn row(row: &rusqlite::Row) -> rusqlite::Result<Row> {
    let key = Key { collection: row.get(0)?, namespace: row.get(1)?, name: row.get(2)? };
    // A body that is not text spoils only its own row.
    let body = row.get(5).unwrap_or(Some(String::new()));
    Ok(Row { key, uid: row.get(3)?, version: version(row, 4)?, body })
}

impl Key {
    fn params(&self) -> [&str; 3] {
        [&self.collection, &self.namespace, &self.name]
    }
}

impl Tables<'_> {
    /// The oldest version that a follower can continue from, up to the newest.
    pub fn history(self) -> Result<std::ops::RangeInclusive<Version>, DatabaseError> {
        let mut query = self.0.prepare_cached("SELECT horizon, version FROM clock")?;
        Ok(query.query_row([], |row| Ok(version(row, 0)?..=version(row, 1)?))?)
    }

    pub fn get(self, key: &Key) -> Result<Option<Row>, DatabaseError> {
        let mut query = self.0.prepare_cached(&format!("SELECT {COLUMNS}, body FROM objects WHERE {AT_KEY}"))?;
        Ok(query.query_row(key.params(), row).optional()?)
    }

    pub fn for_each(self, mut each: impl FnMut(Row)) -> Result<(), DatabaseError> {
        let mut query = self.0.prepare(&format!("SELECT {COLUMNS}, body FROM objects ORDER BY 1, 2, 3"))?;
        Ok(query.query_map([], row)?.try_for_each(|row| row.map(&mut each))?)
    }

    /// The next few changes after `version`, in order. Both halves come from an index.
    pub fn after(self, version: Version) -> Result<Vec<Row>, DatabaseError> {
        let mut query = self.0.prepare_cached(&format!(
            "SELECT {COLUMNS}, body FROM objects WHERE version > ?1
             UNION ALL SELECT {COLUMNS}, NULL FROM removals WHERE version > ?1
             ORDER BY version LIMIT 250"
        ))?;
        let (mut rows, mut bytes) = (Vec::new(), 0);
        for row in query.query_map([version.cast_signed()], row)? {
            let row = row?;
            bytes += row.body.as_ref().map_or(0, String::len);
            rows.push(row);
            if bytes > BATCH_BYTES {
                break;
            }
        }
        Ok(rows)
    }

    pub fn next_version(self) -> Result<Version, DatabaseError> {
        let mut update = self.0.prepare_cached("UPDATE clock SET version = version + 1 RETURNING version")?;
        Ok(update.query_row([], |row| version(row, 0))?)
    }

    pub fn put(self, key: &Key, uid: &str, version: Version, body: &str) -> Result<(), DatabaseError> {
        let mut upsert = self.0.prepare_cached(
            "INSERT INTO objects VALUES (?1, ?2, ?3, ?4, ?5, ?6, '')
             ON CONFLICT (collection, namespace, name) DO UPDATE SET version = ?5, body = ?6",
        )?;
        upsert.execute(params![key.collection, key.namespace, key.name, uid, version.cast_signed(), body])?;
        Ok(())
    }

    pub fn applied(self, key: &Key) -> Result<Option<String>, DatabaseError> {
        let query = format!("SELECT applied FROM objects WHERE {AT_KEY}");
        Ok(self.0.query_row(&query, key.params(), |row| row.get(0)).optional()?)
    }

    pub fn set_applied(self, key: &Key, manifest: &str) -> Result<(), DatabaseError> {
        let update = format!("UPDATE objects SET applied = ?4 WHERE {AT_KEY}");
        self.0.execute(&update, params![key.collection, key.namespace, key.name, manifest])?;
        Ok(())
    }

    pub fn remove(self, row: &Row) -> Result<(), DatabaseError> {
        let (key, version) = (&row.key, self.next_version()?.cast_signed());
        self.0.execute(&format!("DELETE FROM objects WHERE {AT_KEY}"), key.params())?;
        let removal = params![version, key.collection, key.namespace, key.name, row.uid];
        self.0.execute("INSERT INTO removals VALUES (?, ?, ?, ?, ?)", removal)?;
        if self.0.execute("DELETE FROM removals WHERE version <= ?", [version - HISTORY])? > 0 {
            self.0.execute("UPDATE clock SET horizon = ?", [version - HISTORY])?;
        }
        Ok(())
    }

    pub fn get_page(self, key: &Key) -> Result<Option<Row>, DatabaseError> {
        // `table_exists` goes by the schema as this connection last saw it, and another process may have added the table.
        if !self.0.prepare_cached("SELECT 1 FROM sqlite_schema WHERE name = 'logs'")?.exists([])? {
            return Ok(None);
        }
        let query = "SELECT log, '', name, '', version, body FROM logs WHERE log = ? AND name = ?";
        Ok(self.0.prepare_cached(query)?.query_row([&key.collection, &key.name], row).optional()?)
    }

    pub fn put_page(self, key: &Key, version: Version, body: &str) -> Result<(), DatabaseError> {
        self.0.execute_batch(LOGS_SCHEMA)?;
        let values = params![key.collection, key.name, version.cast_signed(), body];
        self.0.prepare_cached("INSERT OR REPLACE INTO logs VALUES (?, ?, ?, ?)")?.execute(values)?;
        Ok(())
    }

    pub fn remove_page(self, key: &Key) -> Result<(), DatabaseError> {
        self.0.execute("DELETE FROM logs WHERE log = ? AND name = ?", [&key.collection, &key.name])?;
        Ok(())
    }

    fn add_event(self, event: &Event) -> Result<(), DatabaseError> {
        let Event { key, uid, reason, message, at, .. } = event;
        let values = [&at.to_string(), &*key.namespace, &*key.name, uid, event.severity(), reason.into(), message];
        self.0.prepare_cached("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)")?.execute(values)?;
        self.0.prepare_cached("DELETE FROM events WHERE id <= ?")?.execute([self.0.last_insert_rowid() - HISTORY])?;
        Ok(())
    }
}

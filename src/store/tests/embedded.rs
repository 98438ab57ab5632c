//! What only a file has: damage, other releases, and processes that open it together.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::PathBuf,
};

use futures::{StreamExt, future::try_join_all};
use rusqlite::Connection;
use tokio::time::timeout;

use super::{PATIENCE, Place, Site, assert_refused, open_folder, record, until};
use crate::store::{Change, Presence};

fn file(site: &Site) -> PathBuf {
    let Place::Folder(folder) = &site.place else { panic!("not in a folder") };
    folder.path().join("store.db")
}

fn execute(site: &Site, statements: &str) {
    Connection::open(file(site)).unwrap().execute_batch(statements).unwrap();
}

#[tokio::test]
async fn many_may_create_the_file_together() {
    let folder = tempfile::tempdir().unwrap();
    let state_dir = folder.path().join("new/state");
    let put = async |n: usize| open_folder(&state_dir, None).await?.put_record(&record(&n.to_string(), "a")).await;
    try_join_all((0..8).map(put)).await.unwrap();
    assert_eq!(open_folder(&state_dir, None).await.unwrap().list().await.unwrap().records.len(), 8);
}

#[tokio::test]
async fn the_files_belong_to_the_folders_owner() {
    let folder = tempfile::tempdir().unwrap();
    // Only root can give the folder away, and only root needs to give the files away.
    let _ = chown(folder.path(), Some(65_534), None);
    let store = open_folder(folder.path(), None).await.unwrap();
    store.put_record(&record("h", "a")).await.unwrap();
    for name in ["store.db", "store.db-wal", "store.db-shm"] {
        let file = fs::metadata(folder.path().join(name)).unwrap();
        assert_eq!((file.uid(), file.mode() & 0o007), (fs::metadata(folder.path()).unwrap().uid(), 0), "{name}");
    }
}

#[tokio::test]
async fn a_file_that_we_cannot_use_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("store.db");
    open_folder(folder.path(), None).await.unwrap().put_record(&record("h", "a")).await.unwrap();
    for (number, words) in [(2, "upgrade hostleased"), (0, "PRAGMA user_version")] {
        Connection::open(&file).unwrap().pragma_update(None, "user_version", number).unwrap();
        assert_refused(open_folder(folder.path(), None).await, words);
    }
    let text = "not a database\n".repeat(100);
    fs::write(&file, &text).unwrap();
    assert_refused(open_folder(folder.path(), None).await, "store.db is damaged");
    assert_eq!(fs::read_to_string(&file).unwrap(), text);
}

#[tokio::test]
async fn what_is_left_of_a_store_is_not_taken_for_a_new_one() {
    let folder = tempfile::tempdir().unwrap();
    let (file, log) = (folder.path().join("store.db"), folder.path().join("store.db-wal"));
    open_folder(folder.path(), None).await.unwrap().put_record(&record("h", "a")).await.unwrap();
    let whole = fs::read(&file).unwrap();
    for length in [0, 1, 100, 4096, whole.len() - 4096, whole.len() - 512, whole.len() - 1] {
        fs::write(&file, &whole[..length]).unwrap();
        assert_refused(open_folder(folder.path(), None).await, "restore it from a backup");
        assert_eq!(fs::read(&file).unwrap(), whole[..length]);
    }
    fs::remove_file(&file).unwrap();
    Connection::open(&file).unwrap().execute_batch("VACUUM").unwrap();
    assert_refused(open_folder(folder.path(), None).await, "its tables are gone");

    fs::write(&log, "the latest writes").unwrap();
    fs::write(&file, "").unwrap();
    assert_refused(open_folder(folder.path(), None).await, "cut short at 0 bytes");
    fs::remove_file(&file).unwrap();
    assert_refused(open_folder(folder.path(), None).await, "its log is still there");
    assert_eq!(fs::read_to_string(&log).unwrap(), "the latest writes");
}

#[tokio::test]
async fn a_file_that_is_emptied_while_in_use_ends_the_watch() {
    let site = Site::embedded().await;
    site.create("a").await;
    let (_, changes) = site.daemon.follow().await.unwrap();
    fs::write(file(&site), "").unwrap();
    assert_eq!(timeout(PATIENCE, changes.count()).await.expect("the stream must end"), 0);
    assert_refused(site.daemon.list().await, "cut short");
}

#[tokio::test]
async fn reading_creates_nothing_and_sees_a_store_that_comes_later() {
    let folder = tempfile::tempdir().unwrap();
    let state_dir = folder.path().join("state");
    let reader = open_folder(&state_dir, None).await.unwrap();
    let (snapshot, mut changes) = reader.follow().await.unwrap();
    assert!(snapshot.leases.is_empty() && reader.problems().await.is_empty());
    assert_eq!((reader.get_record("h").await, reader.daemon_presence().await), (Ok(None), Presence::Absent));
    assert!(!state_dir.exists());

    let stored = open_folder(&state_dir, None).await.unwrap().put_record(&record("h", "a")).await.unwrap();
    until(&mut changes, |change| matches!(change, Change::Record(seen) if seen == stored).then_some(())).await;
}

#[tokio::test]
async fn an_unreadable_record_can_be_deleted() {
    let site = Site::embedded().await;
    for body in ["'{'", "''", "CAST(x'ff00' AS TEXT)", r#"'{"v": 2}'"#] {
        site.daemon.put_record(&record("h", "a")).await.unwrap();
        execute(&site, &format!("UPDATE objects SET body = {body}"));
        let damaged = site.person.list().await.unwrap().records.remove(0);
        assert!(damaged.unreadable, "{body}");
        site.person.delete_record(&damaged).await.unwrap();
        assert_eq!(site.daemon.get_record("h").await, Ok(None));
    }
}

#[tokio::test]
async fn a_damaged_row_frees_nothing_and_spoils_no_other() {
    let site = Site::embedded().await;
    let (damaged, sound) = (site.create("damaged").await, site.create("sound").await);
    site.daemon.put_record(&record("node-0", "damaged")).await.unwrap();
    site.daemon.put_guard(&Default::default()).await.unwrap();
    execute(&site, "UPDATE objects SET body = '{' WHERE name != 'sound'");

    let snapshot = site.daemon.list().await.unwrap();
    assert!(snapshot.guard.tripped && snapshot.records[0].unreadable);
    assert!(snapshot.leases[0].unreadable.is_some() && snapshot.leases[0].meta.uid == damaged.meta.uid);
    assert_eq!(snapshot.leases[1], sound);
    assert_refused(site.person.delete(&damaged.key).await, "damaged");
}

#[tokio::test]
async fn a_follower_that_has_lost_its_place_must_list_again() {
    // Removals that it has not seen were forgotten, or the file went back in time.
    for statement in ["UPDATE clock SET version = 9, horizon = 9", "UPDATE clock SET version = 0"] {
        let site = Site::embedded().await;
        site.create("a").await;
        let (_, changes) = site.daemon.follow().await.unwrap();
        execute(&site, statement);
        assert_eq!(timeout(PATIENCE, changes.count()).await.expect("the stream must end"), 0);
    }
}

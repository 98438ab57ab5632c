//! A bounded log that several processes write to: numbered pages of JSON lines, and an index that names the first and the
//! last. Every write is conditional, and one that may have failed is made again, so a reader must expect a line twice.

use std::{
    collections::{BTreeMap, VecDeque},
    marker::PhantomData,
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    lease::{Version, versioned},
    store::{LeaseStore, Object, ObjectKind, StoreError, StoreResult},
};

const INDEX: &str = "index";
/// An append rewrites the last page, so this bounds what one costs.
const PAGE_BYTES: usize = 64 << 10;
/// No sound index spans so many.
const IMPLAUSIBLE_PAGES: u64 = 100_000;
const CONCURRENT_READS: usize = 8;
const MAX_CONFLICTS: u32 = 20;

pub trait Line: Serialize + DeserializeOwned {
    const LOG: ObjectKind;
    const MAX_PAGES: u64;

    /// The latest time that it tells of.
    fn time(&self) -> Timestamp;

    /// A full log drops the lines of the namespaces that have the most.
    fn namespace(&self) -> &str;

    fn encode(&self) -> String {
        serde_json::to_string(self).expect("plain data with string keys")
    }
}

/// A log with no index has only page 0.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Index {
    first: u64,
    last: u64,
    dropped_until: Option<Timestamp>,
    #[serde(skip)]
    version: Option<Version>,
}

/// What a reader did not get.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gaps {
    /// Some lines up to this time were dropped.
    pub dropped_until: Option<Timestamp>,
    /// Lines that are damaged, or that a later release wrote.
    pub unreadable: usize,
}

pub struct Log<'a, T> {
    store: &'a dyn LeaseStore,
    pub(in crate::store) page_bytes: usize,
    pub(in crate::store) max_pages: u64,
    line: PhantomData<fn() -> T>,
}

impl<'a, T: Line> Log<'a, T> {
    pub fn of(store: &'a dyn LeaseStore) -> Self {
        Self { store, page_bytes: PAGE_BYTES, max_pages: T::MAX_PAGES, line: PhantomData }
    }

    async fn index(&self) -> StoreResult<Index> {
        let Some(Object { body, version, .. }) = self.store.get_object(T::LOG, INDEX).await? else {
            return Ok(Index::default());
        };
        let index = versioned::decode::<Index>(&body).and_then(|index| match index.last.checked_sub(index.first) {
            Some(..IMPLAUSIBLE_PAGES) if index.last < u64::MAX => Ok(Index { version: Some(version), ..index }),
            _ => Err(versioned::Unreadable::Damaged),
        });
        index.map_err(|problem| {
            StoreError::Refused(format!("the index of the {} log {problem}: see docs/storage.md", T::LOG))
        })
    }

    async fn put_index(&self, index: Index) -> StoreResult<()> {
        self.store.put_object(T::LOG, INDEX, versioned::encode(&index), index.version).await.map(drop)
    }

    async fn page(&self, number: u64) -> StoreResult<Option<Object>> {
        self.store.get_object(T::LOG, &number.to_string()).await
    }

    /// Takes each of `lines` out once it is stored. Returns whether the log has grown by a page.
    pub async fn append(&self, lines: &mut VecDeque<String>) -> StoreResult<bool> {
        let (mut grown, mut conflicts) = (false, 0);
        while !lines.is_empty() {
            match self.fill_last_page(lines).await {
                Ok(()) => (grown, conflicts) = (grown || !lines.is_empty(), 0),
                Err(error) => await_turn(error, &mut conflicts).await?,
            }
        }
        Ok(grown)
    }

    /// Begins the next page if any lines are left. The index comes first, so that no page ever lies beyond it.
    async fn fill_last_page(&self, lines: &mut VecDeque<String>) -> StoreResult<()> {
        let index = self.index().await?;
        let (mut body, version) =
            self.page(index.last).await?.map(|page| (page.body, Some(page.version))).unwrap_or_default();
        if !body.is_empty() && !body.ends_with('\n') {
            body.push('\n');
        }
        let mut taken = 0;
        while let Some(line) =
            lines.get(taken).filter(|line| body.is_empty() || body.len() + line.len() < self.page_bytes)
        {
            body.extend([line.as_str(), "\n"]);
            taken += 1;
        }
        if taken > 0 {
            self.store.put_object(T::LOG, &index.last.to_string(), body, version).await?;
            lines.drain(..taken);
        }
        if lines.is_empty() { Ok(()) } else { self.put_index(Index { last: index.last + 1, ..index }).await }
    }

    /// Hands on every line, in no reliable order. Only a few pages are in memory at a time.
    pub async fn read(&self, mut each: impl FnMut(T, &str)) -> StoreResult<Gaps> {
        let (mut unreadable, mut index) = (0, self.index().await?);
        let mut from = index.first;
        // A trim may meanwhile move lines from pages that we have yet to read to ones that were not there.
        for _ in 0..MAX_CONFLICTS {
            let mut pages = stream::iter(from..=index.last).map(|number| self.page(number)).buffered(CONCURRENT_READS);
            while let Some(page) = pages.next().await {
                for text in page?.unwrap_or_default().body.lines() {
                    serde_json::from_str(text).map_or_else(|_| unreadable += 1, |line| each(line, text));
                }
            }
            let earlier = std::mem::replace(&mut index, self.index().await?);
            if index.first == earlier.first {
                break;
            }
            from = earlier.last;
        }
        Ok(Gaps { dropped_until: index.dropped_until, unreadable })
    }

    /// The wanted lines of the last `pages` pages, or of fewer if those have `enough`.
    pub async fn read_tail(&self, pages: usize, enough: usize, wanted: impl Fn(&T) -> bool) -> StoreResult<Vec<T>> {
        let (index, mut found) = (self.index().await?, Vec::new());
        for number in (index.first..=index.last).rev().take(pages) {
            let body = self.page(number).await?.unwrap_or_default().body;
            found.extend(body.lines().rev().filter_map(|text| serde_json::from_str(text).ok()).filter(&wanted));
            if found.len() >= enough {
                break;
            }
        }
        found.reverse();
        Ok(found)
    }

    /// Frees an eighth of a log that is over its bound. Each of the oldest pages goes in turn, and what it has of
    /// namespaces that are within their share is appended again.
    pub async fn trim(&self) -> StoreResult<()> {
        let index = self.index().await?;
        if index.last - index.first < self.max_pages {
            return Ok(());
        }
        let mut sizes = BTreeMap::<String, usize>::new();
        self.read(|line, text| *sizes.entry(line.namespace().to_owned()).or_default() += text.len()).await?;
        let bytes_a_page = sizes.values().sum::<usize>() / (index.last - index.first + 1) as usize;
        let mut excess = excess(sizes, bytes_a_page * self.max_pages as usize / 8 * 7);
        for number in index.first..index.last {
            if excess.is_empty() {
                break;
            }
            self.recycle(number, &mut excess).await?;
        }
        Ok(())
    }

    async fn recycle(&self, number: u64, excess: &mut BTreeMap<String, usize>) -> StoreResult<()> {
        if let Some(page) = self.page(number).await? {
            let (mut kept, mut dropped_until) = (VecDeque::new(), None);
            for text in page.body.lines() {
                let Ok(line) = serde_json::from_str::<T>(text) else { continue };
                match excess.get_mut(line.namespace()) {
                    Some(bytes) => {
                        *bytes = bytes.saturating_sub(text.len());
                        dropped_until = dropped_until.max(Some(line.time()));
                    }
                    None => kept.push_back(text.to_owned()),
                }
            }
            excess.retain(|_, bytes| *bytes > 0);
            self.append(&mut kept).await?;
            self.note_drop(dropped_until).await?;
            self.store.delete_object(T::LOG, &number.to_string(), page.version).await?;
        }
        self.edit_index(|index| index.first = index.first.max(number + 1)).await
    }

    /// Has readers told that lines up to this time are missing.
    pub async fn note_drop(&self, until: Option<Timestamp>) -> StoreResult<()> {
        if until.is_none() {
            return Ok(());
        }
        self.edit_index(|index| index.dropped_until = index.dropped_until.max(until)).await
    }

    async fn edit_index(&self, edit: impl Fn(&mut Index)) -> StoreResult<()> {
        let mut conflicts = 0;
        loop {
            let mut index = self.index().await?;
            edit(&mut index);
            match self.put_index(index).await {
                Ok(()) => return Ok(()),
                Err(error) => await_turn(error, &mut conflicts).await?,
            }
        }
    }
}

/// Lets another writer finish. Any other error ends the attempt, and so do too many conflicts.
async fn await_turn(error: StoreError, conflicts: &mut u32) -> StoreResult<()> {
    *conflicts += 1;
    if error != StoreError::Conflict || *conflicts > MAX_CONFLICTS {
        return Err(error);
    }
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..10 * u64::from(*conflicts)))).await;
    Ok(())
}

/// What each must give up for all to fit in `room`. The room is shared equally, and what one does not use goes to the rest.
fn excess(sizes: BTreeMap<String, usize>, mut room: usize) -> BTreeMap<String, usize> {
    let mut sizes = Vec::from_iter(sizes);
    sizes.sort_by_key(|(_, size)| *size);
    let sharers = (1..=sizes.len()).rev();
    let excess = sizes.into_iter().zip(sharers).map(|((namespace, size), sharers)| {
        let kept = size.min(room / sharers);
        room -= kept;
        (namespace, size - kept)
    });
    excess.filter(|(_, bytes)| *bytes > 0).collect()
}

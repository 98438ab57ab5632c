//! Remembers active jobs, so that AAP need not serve their rows again until they change.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::job::{JobProgress, JobReport};

/// A job that nobody has asked about for this long is forgotten.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Default)]
pub struct KnownJobs(Mutex<HashMap<u64, (KnownJob, Instant)>>);

/// What a job's row said. It may be used only once AAP has confirmed that the job still has this status.
pub struct KnownJob {
    /// AAP's own word, which tells apart several kinds of waiting.
    pub status: String,
    pub is_workflow: bool,
    pub report: JobReport,
}

impl KnownJobs {
    pub fn remember(&self, job: KnownJob) {
        self.0.lock().insert(job.report.id, (job, Instant::now()));
    }

    /// The job's report, if the last list showed it as a running workflow.
    pub fn running_workflow(&self, id: u64) -> Option<JobReport> {
        let all = self.0.lock();
        let (job, _) = all.get(&id)?;
        (job.is_workflow && job.report.progress == JobProgress::Running).then(|| job.report.clone())
    }

    /// Groups `ids` by their last status. Those that are not known come under `None`.
    pub fn by_status(&self, ids: impl IntoIterator<Item = u64>) -> BTreeMap<Option<String>, Vec<u64>> {
        let (mut all, mut groups) = (self.0.lock(), BTreeMap::<_, Vec<_>>::new());
        all.retain(|_, (_, asked)| asked.elapsed() < MEMORY);
        for id in ids {
            groups.entry(all.get(&id).map(|(job, _)| job.status.clone())).or_default().push(id);
        }
        groups
    }

    /// Forgets `ids`, and returns those that had `status`. After a failure they are therefore read afresh.
    pub fn take(&self, ids: &[u64], status: Option<&str>) -> BTreeMap<u64, KnownJob> {
        let mut all = self.0.lock();
        let taken = ids.iter().filter_map(|id| Some((*id, all.remove(id)?.0)));
        taken.filter(|(_, job)| Some(job.status.as_str()) == status).collect()
    }
}

//! Controls of the simulator that only the library's own tests use.

use super::{Aap, Failure, Status, Work};

impl Aap {
    /// How many jobs it has served in lists since the last call.
    pub fn take_job_rows(&self) -> u64 {
        self.simulator.state().job_rows.take()
    }

    /// Sets what a job's playbook has left with `set_stats`. A workflow's go to its step.
    pub fn set_artifacts(&self, id: u64, artifacts: serde_json::Value) {
        self.simulator.state().jobs.edit_run(id, |entry| entry.artifacts = artifacts);
    }

    /// Like [`Self::finish`], having done only `work`.
    pub fn finish_with(&self, id: u64, work: Work) {
        let jobs = &mut self.simulator.state().jobs;
        jobs.edit_run(id, |entry| entry.work = work);
        jobs.finish(id);
    }

    /// Fails a job, and calls it successful all the same. A workflow's step stays failed, as behind a failure branch.
    pub fn fail_and_recover(&self, id: u64, failure: Failure) {
        let jobs = &mut self.simulator.state().jobs;
        jobs.fail(id, failure);
        jobs.edit(id, |entry| (entry.job.status, entry.explanation) = (Status::Successful, String::new()));
    }
}

//! The simulated AAP. Its jobs are the truth about what is on each host's disks.

use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    clock::clock,
    link::Link,
    world::{Part, World},
};
use crate::{
    aap::{Aap, TOKEN_VARIABLE},
    fault::{Delivery, Fault, Permit, Reason},
    job::{FoundJob, JobProgress, JobReport, Launched, Template},
    lease::Lease,
};

const PROVISION: u64 = 1;
const DEPROVISION: u64 = 2;

pub struct Job {
    id: u64,
    template: u64,
    token: String,
    /// As the playbook received it.
    lease: Lease,
    started: Timestamp,
    ends: Timestamp,
    outcome: JobProgress,
    /// AAP has had its one chance to be wrong about it.
    reported: bool,
    /// AAP has shown another job in its place.
    mistaken: bool,
}

impl Job {
    fn progress(&self) -> JobProgress {
        if clock() < self.ends { JobProgress::Running } else { self.outcome }
    }

    fn did(&self, template: u64) -> bool {
        self.template == template && self.progress() == JobProgress::Succeeded
    }

    fn report(&self) -> JobReport {
        let (id, progress, started) = (self.id, self.progress(), Some(self.started));
        let finished = Some(self.ends).filter(|_| !progress.is_active());
        JobReport {
            id,
            progress,
            started,
            finished,
            link: format!("job/{id}"),
            explanation: String::new(),
            token: Some(self.token.clone()),
            queued_step: None,
            receipts: Vec::new(),
        }
    }
}

impl World {
    fn latest_job(&self, host: &str) -> Option<&Job> {
        self.jobs.iter().rfind(|job| job.lease.spec.host_id == host)
    }

    pub fn active_job(&self, host: &str) -> Option<&Job> {
        self.latest_job(host).filter(|job| job.progress().is_active())
    }

    pub fn stop_job(&mut self, host: &str) {
        let job = self.jobs.iter_mut().rfind(|job| job.lease.spec.host_id == host).unwrap();
        (job.ends, job.outcome) = (clock(), JobProgress::Canceled);
    }

    /// Spares a story the wait.
    pub fn finish_jobs(&mut self) {
        self.jobs.iter_mut().for_each(|job| job.ends = job.ends.min(clock()));
    }

    /// Whether a job runs there that the daemon has lost sight of.
    pub fn runs_lost_job(&self, host: &str) -> bool {
        self.active_job(host).is_some_and(|job| job.mistaken)
    }

    pub fn last_job_end(&self, lease: &Lease) -> Option<Timestamp> {
        self.jobs.iter().rfind(|job| job.lease.meta.uid == lease.meta.uid).map(|job| job.ends)
    }

    /// A job that the daemon lost sight of never made the lease Ready.
    pub fn has_working_image(&self, lease: &Lease, host: &str) -> bool {
        self.latest_job(host)
            .is_some_and(|job| job.did(PROVISION) && job.lease.meta.uid == lease.meta.uid && !job.mistaken)
    }

    /// The uid of the lease whose data may be on the host.
    pub fn data_on(&self, host: &str) -> Option<&str> {
        self.latest_job(host).filter(|job| !job.did(DEPROVISION)).map(|job| job.lease.meta.uid.as_str())
    }

    pub fn is_installed(&self, lease: &Lease) -> bool {
        let (host, spec) = (&lease.spec.host_id, &lease.spec);
        let is_ours =
            |job: &Job| job.lease.meta.uid == lease.meta.uid && job.lease.spec.config_version == spec.config_version;
        let is_adopted = lease.status.latest_job().is_some_and(|job| job.id.starts_with("adopted"));
        match spec.has_template() {
            true if is_adopted => self.wishes[&lease.meta.uid].may_adopt && self.active_job(host).is_none(),
            true => self.latest_job(host).is_some_and(|job| job.did(PROVISION) && is_ours(job)),
            false => self.active_job(host).is_none() && self.data_on(host).is_none_or(|uid| uid == lease.meta.uid),
        }
    }

    /// The job of a lease that has been paused or in doubt does not count towards the cap.
    fn is_followed(&self, job: &Job) -> bool {
        !self.wishes[&job.lease.meta.uid].was_unfollowed
    }

    /// Now and then AAP calls a success a failure and takes that back, or shows another AAP's job under the same id.
    fn poll(&mut self, id: u64) -> JobReport {
        let job = &mut self.jobs[id as usize - 1];
        let (report, uid) = (job.report(), job.lease.meta.uid.clone());
        let first_word = report.progress == JobProgress::Succeeded && !std::mem::replace(&mut job.reported, true);
        if first_word && self.unlucky(8) {
            self.note("false failure", id);
            JobReport { progress: JobProgress::Failed, ..report }
        } else if report.progress.is_active() && self.unlucky(400) {
            self.note("stranger", id);
            let job = &mut self.jobs[id as usize - 1];
            (job.reported, job.mistaken) = (true, true);
            self.wishes.get_mut(&uid).unwrap().was_unfollowed = true;
            JobReport { progress: JobProgress::Succeeded, token: None, ..report }
        } else {
            report
        }
    }

    fn launch(&mut self, template: u64, token: String, lease: Lease) -> JobReport {
        let (id, host, uid) = (self.jobs.len() as u64 + 1, &lease.spec.host_id, &lease.meta.uid);
        self.note("launch", format!("job {id} of template {template} for {} on {host}", lease.key));
        self.require(self.jobs.iter().all(|job| job.token != token), "an intent makes one job");
        self.require(self.active_job(host).is_none(), "a host runs one job at a time");
        let is_own_wipe = self.store.leases.values().any(|it| it.is_host_wipe() && it.meta.uid == *uid);
        let is_gone = |owner: &str| self.store.leases.values().all(|it| it.meta.uid != owner);
        let is_ours = self.data_on(host).is_none_or(|owner| owner == uid || is_own_wipe && is_gone(owner));
        self.require(is_ours, "a dirty host goes to no one else");
        self.judge_no_reset_is_left(host);
        if is_own_wipe {
            self.note("own wipe", host);
        }
        let running = self.jobs.iter().filter(|job| job.progress().is_active() && self.is_followed(job)).count();
        self.require(
            self.settings.policy.jobs.max_running.is_none_or(|most| running < most),
            "running jobs are capped",
        );
        let done = self.jobs.iter().filter(|job| job.lease.meta.uid == *uid && job.did(template)).count();
        let asked = if template == PROVISION { self.wishes[uid].images } else { lease.is_deleted().into() };
        self.require(done < asked, "only a spec, a request or a deletion images or wipes a host");

        let (minutes, outcome) = match () {
            () if self.unlucky(25) => (100_000, JobProgress::Failed),
            () if self.unlucky(5) => (self.random.u64(..10), JobProgress::Failed),
            () => (self.random.u64(..20), JobProgress::Succeeded),
        };
        let (started, ends) = (clock(), clock() + Duration::from_mins(minutes));
        self.jobs.push(Job { id, template, token, lease, started, ends, outcome, reported: false, mistaken: false });
        self.jobs[id as usize - 1].report()
    }
}

fn silence() -> Fault {
    Fault::new(Reason::AapUnreachable, "AAP does not answer.")
}

impl Link {
    async fn get<T: Send + 'static>(&self, serve: impl FnOnce(&mut World) -> T + Send + 'static) -> Result<T, Fault> {
        self.call(Part::Aap, 40, serve).await.ok_or_else(silence)
    }
}

#[async_trait]
impl Aap for Link {
    async fn template(&self, name: &str) -> Result<Template, Fault> {
        let id = if name.contains("create") { PROVISION } else { DEPROVISION };
        self.get(move |world| Template { id, workflow: false, floor: world.jobs.len() as u64 }).await
    }

    async fn launch(&self, template: Template, variables: Value, permit: Permit) -> Delivery<Launched> {
        if !permit() {
            return Delivery::Unsent;
        }
        let token = variables[TOKEN_VARIABLE].as_str().unwrap().to_owned();
        let lease: Lease = serde_json::from_str(&variables["ansible_eda"]["event"]["payload"].to_string()).unwrap();
        self.world.get().judge_launch(self.daemon, &lease, template.id == PROVISION);
        let (key, world) = (lease.key.clone(), self.world.clone());
        let reply = self.call(Part::Aap, 10, move |now| {
            if now.unlucky(10) {
                return Delivery::Refused(silence());
            }
            if !now.unlucky(10) {
                return Delivery::Accepted(Launched {
                    job: now.launch(template.id, token, lease),
                    variables_ignored: false,
                });
            }
            // It lands after the client has given up, but within `aap.launch_settle`.
            let delay = Duration::from_secs(now.random.u64(..150));
            tokio::spawn(async move {
                sleep(delay).await;
                world.get().launch(template.id, token, lease);
            });
            Delivery::Unknown(silence())
        });
        reply.await.unwrap_or_else(|| {
            self.world.get().note("lost launch", key);
            Delivery::Unknown(silence())
        })
    }

    async fn search(&self, template: u64, floor: u64) -> Result<Vec<FoundJob>, Fault> {
        self.get(move |world| {
            let jobs = world.jobs.iter().filter(|job| job.template == template && job.id > floor);
            jobs.map(|job| FoundJob { token: job.token.clone(), job: job.report() }).collect()
        })
        .await
    }

    async fn active_jobs_of(&self, lease_uid: &str) -> Result<Vec<u64>, Fault> {
        let uid = lease_uid.to_owned();
        self.get(move |world| {
            let jobs = world.jobs.iter().filter(|job| job.lease.meta.uid == uid && job.progress().is_active());
            jobs.map(|job| job.id).collect()
        })
        .await
    }

    async fn poll(&self, ids: &[u64]) -> Result<Vec<JobReport>, Fault> {
        let ids = ids.to_vec();
        self.get(move |world| ids.iter().map(|id| world.poll(*id)).collect()).await
    }

    async fn failure(&self, id: u64) -> Result<Option<String>, Fault> {
        self.get(move |world| (!world.unlucky(3)).then(|| format!("A task of job {id} failed."))).await
    }

    async fn cancel(&self, id: u64, permit: Permit) -> Delivery {
        if !permit() {
            return Delivery::Unsent;
        }
        let host = self.world.get().jobs[id as usize - 1].lease.spec.host_id.clone();
        self.world.get().judge_authority(self.daemon, &host);
        let reply = self.call(Part::Aap, 10, move |world| {
            world.note("cancel", id);
            let honoured = clock() + Duration::from_secs(world.random.u64(..60));
            let job = &mut world.jobs[id as usize - 1];
            if honoured < job.ends {
                (job.ends, job.outcome) = (honoured, JobProgress::Canceled);
            }
        });
        reply.await.map_or_else(|| Delivery::Unknown(silence()), Delivery::Accepted)
    }
}

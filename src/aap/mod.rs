//! A client for Ansible Automation Platform and AWX.

mod actions;
mod api;
mod capacity;
mod explanation;
mod failure;
mod holdups;
mod jobs;
mod known;
mod polling;
mod proof;
mod reply;
mod shared;
mod templates;
#[cfg(test)]
mod tests;
mod transport;
mod workflow;

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;

use self::{api::Api, reply::Page, templates::Templates};
use crate::{
    config::AapAccess,
    fault::{Delivery, Fault, Permit},
    job::{FoundJob, JobReport, Launched, Template},
    text::sanitize,
};

/// The launch variable by which a job is found again.
pub const TOKEN_VARIABLE: &str = "hostleased_launch_token";

/// What one look at a job gave. `None` if it was not enough to tell.
pub type Answer = Result<Option<JobReport>, Fault>;
/// By job id.
pub type Answers = BTreeMap<u64, Answer>;

/// Each call has a deadline, and its future may be dropped at any point.
#[async_trait]
pub trait Aap: Send + Sync {
    /// Finds a template and checks that it can be launched with our variables. Callers share one recent answer.
    async fn template(&self, name: &str) -> Result<Template, Fault>;

    /// Posts once and at once: the caller bounds how many launches are in flight.
    async fn launch(&self, template: Template, variables: Value, permit: Permit) -> Delivery<Launched>;

    /// Every original launch of a template above `floor` that carries a token, lowest id first. All or nothing.
    async fn search(&self, template: u64, floor: u64) -> Result<Vec<FoundJob>, Fault>;

    /// The active jobs, of any template that we can see, that carry a launch token of a lease. All or nothing.
    async fn active_jobs_of(&self, lease_uid: &str) -> Result<Vec<u64>, Fault>;

    /// Reports on any number of jobs. One left out could not be judged this time.
    ///
    /// A job has succeeded only if it did some work. The reports of a launch and a search only repeat AAP's word.
    async fn poll(&self, ids: &[u64]) -> Result<Vec<JobReport>, Fault>;

    /// The first half of a poll, for a caller that cannot wait for the slowest job: what AAP's list alone can tell.
    async fn list(&self, ids: &[u64]) -> Result<Answers, Fault> {
        Ok(self.poll(ids).await?.into_iter().map(|report| (report.id, Ok(Some(report)))).collect())
    }

    /// The second half, for a job of which the list could not tell.
    async fn examine(&self, id: u64) -> Answer {
        Ok(self.poll(&[id]).await?.pop())
    }

    /// The failed task and its error, or nothing if none failed. `None` while AAP is still storing the job's events.
    async fn failure(&self, id: u64) -> Result<Option<String>, Fault>;

    /// Cancels a job of either kind. One that has already ended counts as accepted.
    async fn cancel(&self, id: u64, permit: Permit) -> Delivery;
}

pub struct Client {
    api: Api,
    templates: Templates,
}

/// Where the API is, and who we are to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    pub root: url::Url,
    pub user: String,
}

impl Client {
    /// Makes no request.
    pub fn new(access: &AapAccess) -> Result<Self, Fault> {
        Ok(Self { api: Api::new(access)?, templates: Templates::new(access.organization.clone()) })
    }

    /// Proves that the token is accepted.
    pub async fn account(&self) -> Result<Account, Fault> {
        #[derive(Deserialize)]
        struct User {
            username: String,
        }
        let root = self.api.root().await?;
        let users: Page<User> = self.api.list("me/", &[]).await?.json()?;
        let user = users.results.first().ok_or_else(|| reply::unreadable("me/ names no user"))?;
        Ok(Account { root: root.url.clone(), user: sanitize(&user.username) })
    }

    /// Why AAP would start no job, if it shows that.
    pub async fn capacity_warning(&self) -> Result<Option<&'static str>, Fault> {
        capacity::warning(&self.api).await
    }

    /// What is amiss with a template that can be launched all the same.
    pub async fn template_warnings(&self, name: &str) -> Result<Vec<String>, Fault> {
        Ok(self.templates.check(&self.api, name).await?.warnings)
    }
}

#[async_trait]
impl Aap for Client {
    async fn template(&self, name: &str) -> Result<Template, Fault> {
        Ok(self.templates.check(&self.api, name).await?.template)
    }

    async fn launch(&self, template: Template, variables: Value, permit: Permit) -> Delivery<Launched> {
        let delivery = actions::launch(&self.api, template, variables, permit).await;
        if matches!(delivery, Delivery::Refused(_) | Delivery::Accepted(Launched { variables_ignored: true, .. })) {
            self.templates.forget(template.id);
        }
        delivery
    }

    async fn search(&self, template: u64, floor: u64) -> Result<Vec<FoundJob>, Fault> {
        jobs::search(&self.api, template, floor).await
    }

    async fn active_jobs_of(&self, lease_uid: &str) -> Result<Vec<u64>, Fault> {
        jobs::active_of(&self.api, lease_uid).await
    }

    async fn poll(&self, ids: &[u64]) -> Result<Vec<JobReport>, Fault> {
        polling::poll(&self.api, ids).await
    }

    async fn list(&self, ids: &[u64]) -> Result<Answers, Fault> {
        polling::list(&self.api, ids).await
    }

    async fn examine(&self, id: u64) -> Answer {
        polling::examine(&self.api, id).await
    }

    async fn failure(&self, id: u64) -> Result<Option<String>, Fault> {
        failure::describe(&self.api, id).await
    }

    async fn cancel(&self, id: u64, permit: Permit) -> Delivery {
        actions::cancel(&self.api, id, permit).await
    }
}

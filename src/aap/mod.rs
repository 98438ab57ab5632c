//! A client for Ansible Automation Platform and AWX.

mod actions;
mod api;
mod failure;
mod jobs;
mod reply;
mod shared;
mod templates;
#[cfg(test)]
mod tests;
mod transport;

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

/// Each call has a deadline, and its future may be dropped at any point.
#[async_trait]
pub trait Aap: Send + Sync {
    /// Finds a template and checks that it can be launched with our variables. Callers share one recent answer.
    async fn template(&self, name: &str) -> Result<Template, Fault>;

    /// Posts once and at once: the caller bounds how many launches are in flight.
    async fn launch(&self, template: Template, variables: Value, permit: Permit) -> Delivery<Launched>;

    /// Every original launch of a template above `floor` that carries a token, lowest id first. All or nothing.
    async fn search(&self, template: u64, floor: u64) -> Result<Vec<FoundJob>, Fault>;

    /// Reports on any number of jobs, in batches. One left out could not be judged this time.
    async fn poll(&self, ids: &[u64]) -> Result<Vec<JobReport>, Fault>;

    /// The failed task and its error, quoted. `None` while AAP is still storing the job's events.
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

    /// What is amiss with a template that can be launched all the same.
    pub async fn template_warning(&self, name: &str) -> Result<Option<String>, Fault> {
        Ok(self.templates.check(&self.api, name).await?.warning)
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

    async fn poll(&self, ids: &[u64]) -> Result<Vec<JobReport>, Fault> {
        jobs::poll(&self.api, ids).await
    }

    async fn failure(&self, id: u64) -> Result<Option<String>, Fault> {
        failure::describe(&self.api, id).await
    }

    async fn cancel(&self, id: u64, permit: Permit) -> Delivery {
        actions::cancel(&self.api, id, permit).await
    }
}

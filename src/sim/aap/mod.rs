//! A simulated AAP or AWX, as seen by a user who may only execute its templates.

mod api;
mod bodies;
mod jobs;
mod options;
mod server;
#[cfg(test)]
mod tests;

use std::{cell::Cell, io, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::watch, task::AbortHandle};

pub use jobs::{Failure, Job, Status, Work};
pub use options::{Flaw, Options, Template, TemplateKind};

/// A running simulator. Dropping it closes its port and its connections.
pub struct Aap {
    simulator: Arc<Simulator>,
    url: String,
    ca_pem: Option<String>,
    listener: AbortHandle,
}

/// A point in a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The request has arrived and has its job id, but there is no job yet.
    Before,
    /// The job exists, but the reply has not been sent.
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Proceed,
    /// Close the connection, which loses the request or its reply.
    HangUp,
}

/// What to do with a request in place of serving it.
#[derive(Clone, Debug)]
pub enum Reply {
    /// A body that begins with `{` is labelled as JSON, any other as HTML.
    Http {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
    HangUp,
    Silence,
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self::Http { status, headers: Vec::new(), body: body.to_string() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub connections: u64,
    pub reads: u64,
    /// Launches and cancels, whatever became of them.
    pub posts: u64,
}

type LaunchHook = Arc<dyn Fn(Moment) -> BoxFuture<'static, Verdict> + Send + Sync>;
type Interceptor = Arc<dyn Fn(&str, &str) -> Option<Reply> + Send + Sync>;

struct Simulator {
    state: Mutex<State>,
    down: watch::Sender<bool>,
    /// Signals each new job.
    launched: watch::Sender<()>,
}

struct State {
    options: Options,
    jobs: jobs::Jobs,
    counts: Counts,
    /// How many jobs have been served in lists.
    job_rows: Cell<u64>,
    hook: Option<LaunchHook>,
    interceptor: Option<Interceptor>,
}

impl Simulator {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

impl Aap {
    /// Listens on a free loopback port, on the current runtime.
    pub async fn start(options: Options) -> io::Result<Self> {
        let tls = options.tls;
        let state = State {
            options,
            jobs: Default::default(),
            counts: Counts::default(),
            job_rows: Cell::new(0),
            hook: None,
            interceptor: None,
        };
        let simulator = Arc::new(Simulator {
            state: Mutex::new(state),
            down: watch::Sender::new(false),
            launched: watch::Sender::new(()),
        });
        server::listen(simulator, tls)
    }

    /// Scheme, address and port.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The certificate to trust, if it serves HTTPS.
    pub fn ca_pem(&self) -> Option<&str> {
        self.ca_pem.as_deref()
    }

    /// Changes any option but `tls`.
    pub fn configure(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.simulator.state().options);
    }

    /// While down, it drops every connection, old or new. Jobs carry on.
    pub fn set_down(&self, down: bool) {
        self.simulator.down.send_replace(down);
    }

    /// Awaits `hook` at both moments of each launch. The launch carries on even if its client has gone.
    pub fn on_launch<F>(&self, hook: impl Fn(Moment) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Verdict> + Send + 'static,
    {
        self.simulator.state().hook = Some(Arc::new(move |moment| hook(moment).boxed()));
    }

    /// Shows `interceptor` each request's method and its path with the query, as a proxy in front would see them.
    pub fn intercept(&self, interceptor: impl Fn(&str, &str) -> Option<Reply> + Send + Sync + 'static) {
        self.simulator.state().interceptor = Some(Arc::new(interceptor));
    }

    pub fn counts(&self) -> Counts {
        self.simulator.state().counts
    }

    /// How many jobs have been served in lists.
    pub fn job_rows(&self) -> u64 {
        self.simulator.state().job_rows.get()
    }

    /// The jobs launched through the API, oldest first, purged and hidden ones included.
    pub fn jobs(&self) -> Vec<Job> {
        let state = self.simulator.state();
        (0..).map_while(|index| state.jobs.launched(index)).collect()
    }

    /// Waits for the job at `index` of [`Self::jobs`].
    pub async fn launched(&self, index: usize) -> Job {
        let mut news = self.simulator.launched.subscribe();
        loop {
            if let Some(job) = self.simulator.state().jobs.launched(index) {
                return job;
            }
            news.changed().await.expect("we hold the sender");
        }
    }

    /// A host for each launch that found another job active on it.
    pub fn overlaps(&self) -> Vec<String> {
        self.simulator.state().jobs.overlaps.clone()
    }

    /// Makes the next `count` jobs launched for `host` fail when they finish.
    pub fn fail_next(&self, host: &str, count: usize, failure: Failure) {
        self.simulator.state().jobs.doomed.insert(host.to_owned(), (count, failure));
    }

    pub fn start_job(&self, id: u64) {
        self.simulator.state().jobs.start(id);
    }

    /// Ends an active job with success, unless [`Self::fail_next`] chose it.
    pub fn finish(&self, id: u64) {
        self.simulator.state().jobs.finish(id);
    }

    pub fn fail(&self, id: u64, failure: Failure) {
        self.simulator.state().jobs.fail(id, failure);
    }

    /// Cancels a job at once, as a person would.
    pub fn cancel(&self, id: u64) {
        self.simulator.state().jobs.end(id, Status::Canceled);
    }

    /// Runs a job again with the same variables, as a person would.
    pub fn relaunch(&self, id: u64) {
        self.simulator.state().jobs.relaunch(id);
    }

    /// Deletes a job. One that was active counts as cancelled.
    pub fn purge(&self, id: u64) {
        self.cancel(id);
        self.simulator.state().jobs.edit(id, |entry| entry.purged = true);
    }

    /// Takes away our right to see a job.
    pub fn hide(&self, id: u64) {
        self.simulator.state().jobs.edit(id, |entry| entry.hidden = true);
    }

    /// Sets a job's `job_explanation`.
    pub fn explain(&self, id: u64, explanation: &str) {
        self.simulator.state().jobs.edit(id, |entry| entry.explanation = explanation.to_owned());
    }
}

impl Drop for Aap {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

//! Takes the history and the usage from the actors to the store. It outlasts a term of leadership, since any daemon may
//! append to a log.

mod queue;

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use futures::future::join;

use self::queue::Queue;
use super::services::Services;
use crate::{
    activity::{Activity, ActivityKind, Cause},
    lease::{HostRecord, Lease, Request, author::Topic},
    store::history::{Entry, Line, usage::Tenure},
};

const SPACING: Duration = Duration::from_secs(2);

pub struct Recorder {
    services: Rc<Services>,
    history: Queue<Entry>,
    usage: Queue<Tenure>,
    /// Who made each lease's latest request for a restart, and for a job. A request is off the lease before it is acted on.
    requesters: RefCell<BTreeMap<(String, bool), Option<String>>>,
}

impl Recorder {
    pub fn new(services: Rc<Services>) -> Self {
        Self { services, history: Queue::new(SPACING), usage: Queue::new(SPACING), requesters: RefCell::default() }
    }

    /// Never ends.
    pub async fn run(&self) {
        join(self.history.run(&self.services), self.usage.run(&self.services)).await;
    }

    /// Ends once all is stored, which may be never.
    pub async fn drain(&self) {
        join(self.history.drain(), self.usage.drain()).await;
    }

    /// Never waits. `lease` is `None` for what is done to a free host.
    pub fn record(&self, host: &str, lease: Option<&Lease>, activity: Activity) {
        let now = self.services.time_of_record();
        let entry = Entry::new(now, host, lease.map(|lease| &lease.key), activity);
        // By the end of a job, someone else may have changed the lease.
        let lease = lease.filter(|_| entry.result.is_none() || entry.at == now);
        self.history.push(&Entry { by: lease.and_then(|lease| self.author(lease, activity)), ..entry });
    }

    fn author(&self, lease: &Lease, Activity { kind, cause, .. }: Activity) -> Option<String> {
        let is_power = matches!(kind, ActivityKind::PowerOn | ActivityKind::PowerOff | ActivityKind::Restart);
        let topic = match cause {
            Cause::Drift | Cause::Retry => return None,
            Cause::Request => return self.requesters.borrow().get(&(lease.meta.uid.clone(), is_power))?.clone(),
            Cause::Spec if is_power => Topic::Power,
            Cause::Spec => Topic::Spec,
            Cause::Expiry => Topic::Deadline,
            Cause::Deletion | Cause::Operator => Topic::Deletion,
        };
        lease.meta.authors.of(topic).map(Into::into)
    }

    /// Notes who made the request that is about to be taken off `lease`.
    pub fn note_request(&self, lease: &Lease) {
        let request = lease.request().and_then(|text| text.parse().ok());
        if let Some(request @ (Request::Restart | Request::Retry | Request::Reprovision)) = request {
            let key = (lease.meta.uid.clone(), request == Request::Restart);
            self.requesters.borrow_mut().insert(key, lease.meta.authors.of(Topic::Request).map(Into::into));
        }
    }

    /// Records the holder's time before `record` goes, so that a crash cannot lose it. It gives up on a log that is out of
    /// order, and the time is then recorded later.
    pub async fn settle(&self, record: &HostRecord) {
        if let Some(tenure) = Tenure::of(record, self.services.time_of_record()) {
            self.usage.push(&tenure);
            if !self.usage.flush().await {
                let line = tenure.encode();
                tracing::warn!(line, "This usage is not recorded yet, and is lost if the daemon ends before it is.");
            }
        }
    }

    /// The record of a holder that is gone has been deleted, or rewritten.
    pub fn note_gone(&self, record: &HostRecord) {
        Entry::of_forced_release(record, self.services.time_of_record()).inspect(|entry| self.history.push(entry));
        for is_power in [false, true] {
            self.requesters.borrow_mut().remove(&(record.holder.uid.clone(), is_power));
        }
    }
}

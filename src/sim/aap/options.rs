//! How the simulated AAP is set up.

use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    pub token: String,
    /// Serve the API as the gateway of AAP 2.5 does, not as AWX does.
    pub gateway: bool,
    pub tls: bool,
    /// Each job starts at once and finishes after this long. With `None` it is pending until told otherwise.
    pub job_duration: Option<Duration>,
    /// How long a running job takes to honour a cancel.
    pub cancel_delay: Duration,
    /// Cancelling a finished job is a 405 for a superuser and a 403 for anyone else.
    pub superuser: bool,
    /// The events of finished jobs have not been stored yet.
    pub events_lag: bool,
    /// We may read the jobs that a workflow runs.
    pub children_readable: bool,
    /// Lists leave out each job's variables and artifacts unless asked for them, as in Ascender.
    pub lean_lists: bool,
    /// Each job leaves a receipt with its token and its host.
    pub receipts: bool,
    /// The receipts also say how to log in: as this user, at an address that is reserved for examples.
    pub login: Option<String>,
    pub max_page_size: usize,
    /// At first the create and delete templates of HostLease, then those of BareMetalInstance.
    pub templates: Vec<Template>,
}

impl Default for Options {
    fn default() -> Self {
        let names = ["host-lease", "bare-metal-instance"]
            .into_iter()
            .flat_map(|kind| ["create", "delete"].map(|verb| format!("osac-{verb}-{kind}")));
        Self {
            token: "simulated-aap-token".into(),
            gateway: false,
            tls: false,
            job_duration: None,
            cancel_delay: Duration::ZERO,
            superuser: false,
            events_lag: false,
            children_readable: true,
            lean_lists: false,
            receipts: false,
            login: None,
            max_page_size: 200,
            templates: (1..).zip(names).map(|(id, name)| Template::new(id, &name)).collect(),
        }
    }
}

impl Options {
    /// The path of the versioned API.
    pub(super) fn root(&self) -> &'static str {
        if self.gateway { "/api/controller/v2/" } else { "/api/v2/" }
    }
}

#[derive(Clone, Debug)]
pub struct Template {
    pub id: u64,
    pub name: String,
    pub organization: String,
    pub kind: TemplateKind,
    pub flaw: Option<Flaw>,
}

impl Template {
    /// A sound job template.
    pub fn new(id: u64, name: &str) -> Self {
        Self { id, name: name.into(), organization: "osac".into(), kind: TemplateKind::Job, flaw: None }
    }

    pub(super) fn api_type(&self) -> &'static str {
        if self.kind == TemplateKind::Workflow { "workflow_job_template" } else { "job_template" }
    }

    /// The job template of a workflow's one step.
    pub(super) fn step(&self) -> Self {
        Self { id: self.id + 1000, name: format!("{}-step", self.name), kind: TemplateKind::Job, ..self.clone() }
    }

    pub(super) fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TemplateKind {
    Job,
    /// A job template whose launches are workflow jobs.
    Sliced,
    Workflow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    NotExecutable,
    NoVariablePrompt,
    SurveyRequired,
    PasswordRequired,
    NoInventory,
    NodeMissing,
    /// `allow_simultaneous` is false. Its jobs are not actually held back.
    Serial,
    /// It runs in check mode, or for a workflow its step does.
    CheckMode,
    /// Its limit matches no host.
    Limited,
    /// A workflow without nodes.
    NoStep,
    NoCredential,
    /// The last sync of its project failed. Its jobs run all the same.
    SyncFailed,
}

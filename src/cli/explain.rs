//! `explain`: why one lease is where it is, and what to do.

use std::{fmt, process::ExitCode};

use console::style;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    ConfigArg, fleet, is_daemon_running, names,
    output::{self, Format, Table, Tone, counted, hanging, span},
    when,
};
use crate::{
    lease::{JobState, Operation, Phase},
    plan,
    report::{Explanation, Health, Report},
    store::{self, Snapshot},
    text::sanitize,
};

/// Say why a lease is where it is, what happens next, and what would help
///
/// It also lists the lease's jobs, with their links, and its conditions. It reads the store, so it needs no running
/// daemon.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostleased explain web-1
  hostleased explain tenant-a/web-1 -o json | jq -r '.jobs[-1].link'")]
pub struct Args {
    /// NAME, or NAMESPACE/NAME
    name: String,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t, value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    config: ConfigArg,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = args.config.load_without_secrets()?;
    let store = store::open(&config).await?;
    let lease = names::find(&*store, &args.name).await?;
    // Only the record tells which host a lease holds if its spec has changed. Not every user may read it.
    let worked_on = Operation::of(&lease.status).ok().flatten().unwrap_or_default().claim.host;
    let records = Vec::from_iter(store.get_record(&worked_on).await.ok().flatten());
    let binding = fleet::index(&config, &*store, Snapshot { records, ..Snapshot::default() }).binding(&lease);
    let now = when::now(&*store);
    let mut report = Report::of(&lease, &config.policy, now);
    report.summary = report.summary.on(config.hosts_by_any_id().remove(&*lease.spec.host_id));
    let mut daemon_running = None;
    match Explanation::of_unmanaged(&lease, plan::ownership(&lease, &binding, &config.policy), &config.policy) {
        Some(explanation) => report.explanation = explanation,
        None => daemon_running = is_daemon_running(&*store).await,
    }
    if daemon_running == Some(false) {
        report.explanation = report.explanation.without_daemon();
    }
    report.explanation.command = report.explanation.command.map(|command| args.config.added_to(command));
    let page = Page { report, daemon_running, now };
    match args.output {
        Format::Text => output::print(page)?,
        Format::Json => output::print_json(&page)?,
    }
    Ok(ExitCode::SUCCESS)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page<'a> {
    #[serde(flatten)]
    report: Report<'a>,
    /// `None` if the store does not tell us, or the lease is not this configuration's.
    daemon_running: Option<bool>,
    #[serde(skip)]
    now: Timestamp,
}

impl Page<'_> {
    fn ago(&self, moment: Option<Timestamp>) -> String {
        moment.map(|moment| format!("{} ago", span(moment, self.now))).unwrap_or_default()
    }

    fn write_heading(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lease = &self.report.summary;
        let health = match lease.health {
            Health::Fine => "",
            Health::Degraded => " (degraded)",
            Health::Stalled => " (stalled: it waits for a person)",
        };
        let key = style(sanitize(&format!("{}/{}", lease.namespace, lease.name))).bold();
        writeln!(f, "{key}  {}", Tone::of(lease).paint(format_args!("{}{health}", lease.state())))?;
        let facts = [
            ("host", lease.host),
            ("renamed from", lease.previous_host_id.unwrap_or_default()),
            ("template", lease.template),
            ("powered", lease.power().unwrap_or_default()),
            ("created", &self.ago(Some(lease.created))),
        ];
        let known = facts.iter().filter(|(_, value)| !value.is_empty());
        let known: Vec<_> = known.map(|(name, value)| format!("{name} {}", sanitize(value))).collect();
        writeln!(f, "{}", known.join(", "))?;
        let terms = &self.report.terms;
        let deadline =
            lease.expires_at.filter(|_| lease.phase != Some(Phase::Deleting)).map(|end| match end > self.now {
                true => format!("{end}, in {}", span(self.now, end)),
                false => format!("{end}, {}", self.ago(Some(end))),
            });
        let size = terms.group_size.map(|size| format!(", of {}", counted(size, "lease"))).unwrap_or_default();
        let lines = [
            ("access: ", lease.access.map(sanitize)),
            ("group: ", lease.group.map(|group| format!("{}{size}", sanitize(group)))),
            ("deadline: ", deadline.clone()),
            ("ignored: ", terms.deadline_problem.clone()),
            ("grace: ", deadline.map(|_| terms.grace.clone())),
            ("locked: ", lease.locked.then(|| "a change that would image the host again waits".into())),
            ("host health: ", terms.health.clone()),
        ];
        lines
            .iter()
            .try_for_each(|(lead, text)| text.iter().try_for_each(|text| writeln!(f, "{}", hanging(lead, text))))
    }

    fn write_explanation(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let explanation = &self.report.explanation;
        let due = explanation.at.map(|at| format!(" Due in {}, at {at:.0}.", span(self.now, at))).unwrap_or_default();
        writeln!(f, "{}", hanging(&label("Why"), &explanation.cause))?;
        writeln!(f, "{}", hanging(&label("Next"), &format!("{}{due}", explanation.next)))?;
        explanation.ignored.iter().try_for_each(|ignored| writeln!(f, "{}", hanging(&label("Note"), ignored)))?;
        explanation.command.iter().try_for_each(|command| writeln!(f, "{}{}", label("Try"), style(command).cyan()))
    }

    fn jobs(&self) -> Table {
        let mut table = Table::new(&["JOB", "TYPE", "STATE", "LAUNCHED", "LINK"]);
        for job in &self.report.jobs {
            let tone = match job.state {
                JobState::Succeeded => Tone::Good,
                JobState::Failed | JobState::Canceled => Tone::Bad,
                _ => Tone::Busy,
            };
            table.row([
                (job.id.clone(), Tone::Plain),
                (job.kind.to_string(), Tone::Plain),
                (job.state.to_string(), tone),
                (self.ago(job.launched), Tone::Plain),
                (job.link.clone().unwrap_or_default(), Tone::Plain),
            ]);
        }
        table.unwrapped()
    }

    /// What went wrong in jobs that the explanation does not speak of.
    fn write_job_notes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut untold = self.report.jobs.iter().filter(|job| !self.report.explanation.cause.contains(&job.note));
        untold.try_for_each(|job| writeln!(f, "{}", hanging(&format!("Job {}: ", job.id), &job.note)))
    }

    fn conditions(&self) -> Table {
        let mut table = Table::new(&["CONDITION", "STATUS", "REASON", "SINCE"]);
        for condition in &self.report.conditions {
            let cells = [condition.name, &condition.status.to_string(), condition.reason, &self.ago(condition.since)];
            table.row(cells.map(|cell| (cell, Tone::Plain)));
        }
        table
    }
}

fn label(name: &str) -> String {
    format!("{:6}", style(name).bold())
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_heading(f)?;
        writeln!(f)?;
        self.write_explanation(f)?;
        if !self.report.jobs.is_empty() {
            writeln!(f, "\n{}", self.jobs())?;
            self.write_job_notes(f)?;
        }
        if !self.report.conditions.is_empty() {
            write!(f, "\n{}", self.conditions())?;
        }
        Ok(())
    }
}

//! Prints the story, and what the daemon says about its leases meanwhile.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use anyhow::ensure;
use console::style;
use indicatif::ProgressBar;
use tokio::time::{Instant, sleep};

use crate::{
    cli::output::{self, Tone, hanging},
    lease::{JobState, LeaseKey},
    report::{Summary, split_link},
    telemetry::{FleetView, SharedFleetView},
    text::sanitize,
};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// Time to read a heading.
const BREATH: Duration = Duration::from_millis(900);
/// With no progress for this long, the demo has failed. A large fleet on a slow machine may take longer in all.
const PATIENCE: Duration = Duration::from_mins(2);
const INDENT: &str = "     ";

pub struct Narrator {
    view: SharedFleetView,
    began: Instant,
    /// What was last said about each lease.
    told: BTreeMap<LeaseKey, String>,
    revision: u64,
}

impl Narrator {
    pub fn new(view: SharedFleetView) -> Self {
        Self { view, began: Instant::now(), told: BTreeMap::new(), revision: 0 }
    }

    /// Starts the clock again, and passes over whatever has happened so far.
    pub async fn chapter(&mut self, number: &str, title: &str, text: &str) -> anyhow::Result<()> {
        let heading = format!("{number:5}{title}");
        output::print(format_args!("\n{}\n{}\n", style(heading).bold(), hanging(INDENT, text)))?;
        sleep(BREATH).await;
        self.news(None);
        self.began = Instant::now();
        Ok(())
    }

    pub fn conclude(&self, text: impl Display) -> anyhow::Result<()> {
        let text = format!("{text} ({:.1}s)", self.began.elapsed().as_secs_f32());
        output::print(format_args!("\n{}", hanging(&format!("   {} ", style("✓").green().bold()), &text)))
    }

    /// Says again where a lease stands, for one whose story has gone on out of sight.
    pub fn recall(&mut self, key: &LeaseKey) -> anyhow::Result<()> {
        self.told.remove(key);
        self.revision = 0;
        self.news(Some(key)).iter().try_for_each(output::print)
    }

    pub fn view(&self) -> &SharedFleetView {
        &self.view
    }

    /// Tells what happens to one lease until `done`.
    pub async fn follow(
        &mut self,
        key: &LeaseKey,
        bar: &ProgressBar,
        mut done: impl FnMut(&FleetView) -> bool,
    ) -> anyhow::Result<()> {
        let (mut furthest, mut progressed) = (0, Instant::now());
        loop {
            // In this order, so that the change that ends the wait is told too.
            let finished = done(&self.view.read());
            self.news(Some(key)).iter().try_for_each(|line| bar.suspend(|| output::print(line)))?;
            if finished {
                return Ok(());
            }
            if bar.position() > furthest {
                (furthest, progressed) = (bar.position(), Instant::now());
            }
            ensure!(progressed.elapsed() < PATIENCE, "the story is stuck; RUST_LOG=info shows the daemon's log");
            sleep(LOOK_EVERY).await;
        }
    }

    /// Tells what happens to every lease, without end.
    pub async fn follow_all(&mut self) -> anyhow::Result<()> {
        loop {
            self.news(None).iter().try_for_each(output::print)?;
            sleep(LOOK_EVERY * 4).await;
        }
    }

    fn news(&mut self, only: Option<&LeaseKey>) -> Vec<String> {
        let fleet = self.view.read();
        if std::mem::replace(&mut self.revision, fleet.revision) == fleet.revision {
            return Vec::new();
        }
        let leases = match only {
            Some(key) => fleet.leases.range(key..=key),
            None => fleet.leases.range::<LeaseKey, _>(..),
        };
        let mut lines = Vec::new();
        for (key, lease) in leases {
            // The moments before a job runs would each take a line, and say little.
            let launching =
                lease.status.latest_job().is_some_and(|job| job.is_active() && job.state != JobState::Running);
            let lease = Summary::of(lease);
            let Some(reason) = lease.reason.filter(|_| lease.current && !launching) else { continue };
            let message = sanitize(split_link(lease.message).0);
            if self.told.insert(key.clone(), message.clone()).as_ref() != Some(&message) {
                let clock = style(format!("{:8.1}s", self.began.elapsed().as_secs_f32())).dim();
                let reason = Tone::of(&lease).paint(format!("{reason:14}"));
                lines.push(hanging(&format!("{clock}  {:7}  {reason}  ", sanitize(lease.name)), &message));
            }
        }
        lines
    }
}

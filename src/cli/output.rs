//! What commands print: results on stdout, progress and notes on stderr.

use std::{
    fmt::Display,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use anyhow::Context;
use comfy_table::{Attribute, Cell, Color, ContentArrangement, presets};
use console::{Term, measure_text_width, style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    lease::Phase,
    report::{Health, Summary},
    text::sanitize,
};

/// The value of `-o`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// The reader of our output has gone, as `head` does. It ends the command without a message.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct StdoutClosed;

/// Prints a result and a line end. Unlike `println!`, it does not panic on a closed pipe.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(StdoutClosed.into()),
        written => written.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

/// Prints a line on stderr, where a failure has nowhere left to be reported.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr().lock(), "{text}");
}

/// What a cell's colour says. Its text must say the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Busy,
    Bad,
}

impl Tone {
    pub fn of(lease: &Summary<'_>) -> Self {
        match (lease.phase, lease.health) {
            (Some(Phase::Failed), _) | (_, Health::Degraded | Health::Stalled) => Self::Bad,
            (Some(Phase::Ready), _) if lease.current => Self::Good,
            (Some(_), _) => Self::Busy,
            (None, _) => Self::Plain,
        }
    }

    /// For stdout, outside a table.
    pub fn paint(self, text: impl Display) -> impl Display {
        match self {
            Self::Plain => style(text),
            Self::Good => style(text).green(),
            Self::Busy => style(text).yellow(),
            Self::Bad => style(text).red(),
        }
    }
}

/// `lead`, then `text` in a column beside it. Only a terminal has a right margin, and a link is never broken at it.
pub fn hanging(lead: &str, text: &str) -> String {
    wrap(lead, text, Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into()))
}

pub(super) fn wrap(lead: &str, text: &str, width: usize) -> String {
    let indent = measure_text_width(lead);
    let (mut lines, mut column) = (lead.to_owned(), indent);
    for word in text.split(' ') {
        let length = measure_text_width(word);
        if column > indent {
            let fits = column + 1 + length <= width;
            lines += &if fits { " ".into() } else { format!("\n{:indent$}", "") };
            column = if fits { column + 1 } else { indent };
        }
        lines += word;
        column += length;
    }
    lines
}

/// The time between two moments in its two largest units, such as `3m20s`.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    match to.duration_since(from).as_secs().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

/// A path as it must be typed in a shell.
pub fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    // Only a NUL cannot be quoted, and no path has one.
    shlex::try_quote(&text).unwrap_or_default().into()
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Aligned columns: coloured and wrapped on a terminal, one plain line a row in a pipe.
pub struct Table {
    pub(super) table: comfy_table::Table,
}

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        if table.is_tty() {
            table.set_content_arrangement(ContentArrangement::Dynamic);
        }
        table.set_header(headings.iter().map(|heading| match colour_allowed() {
            true => Cell::new(heading).add_attribute(Attribute::Bold),
            false => Cell::new(heading),
        }));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        Self { table }
    }

    /// One line a row, even on a narrow terminal.
    pub fn unwrapped(mut self) -> Self {
        self.table.set_content_arrangement(ContentArrangement::Disabled);
        self
    }

    /// Adds a row. Cells are quoted here, so they may hold outside text; an empty one shows as `-`.
    pub fn row<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = (T, Tone)>) {
        let coloured = colour_allowed();
        self.table.add_row(cells.into_iter().map(|(text, tone)| {
            let text = sanitize(text.as_ref());
            let cell = Cell::new(if text.is_empty() { "-" } else { &text });
            match tone {
                Tone::Good if coloured => cell.fg(Color::Green),
                Tone::Busy if coloured => cell.fg(Color::Yellow),
                Tone::Bad if coloured => cell.fg(Color::Red),
                _ => cell,
            }
        }));
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.table.trim_fmt())
    }
}

fn colour_allowed() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// A bar on stderr that shows only on a terminal, and goes away when dropped.
pub fn progress(what: &'static str, total: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {bar:30} {pos}/{len} {elapsed}");
    let bar = ProgressBar::new(total as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_message(what)
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(250));
    }
    bar
}

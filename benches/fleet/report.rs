//! Figures as a Markdown table, with a column for each run.

use std::{fmt, path::Path};

use crate::Contender;

/// One run's figures, by the name of their row.
pub type Figures = Vec<(&'static str, String)>;

#[derive(Default)]
pub struct Table {
    columns: Vec<(String, Figures)>,
}

impl Table {
    pub fn add(&mut self, heading: String, figures: Figures) {
        // A whole benchmark takes long, so each run shows as it ends.
        eprintln!("{heading}: {figures:?}");
        self.columns.push((heading, figures));
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let headings: Vec<&str> = self.columns.iter().map(|(heading, _)| heading.as_str()).collect();
        writeln!(f, "| | {} |\n|---|{}", headings.join(" | "), "--:|".repeat(headings.len()))?;
        let rows = self.columns.iter().map(|(_, figures)| figures).max_by_key(|figures| figures.len());
        for (row, _) in rows.into_iter().flatten() {
            write!(f, "| {row} |")?;
            for (_, figures) in &self.columns {
                write!(f, " {} |", figures.iter().find(|(name, _)| name == row).map_or("", |(_, value)| value))?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

/// The median, the 99th percentile and the largest.
pub fn spread(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [0.5, 0.99, 1.0].map(|share| values[((values.len() as f64 * share).ceil() as usize).max(1) - 1])
}

/// Several runs as one, with each number as its median and range. A figure is one number, or several between slashes.
pub fn summary(runs: &[Figures]) -> Figures {
    let of_part = |row: usize, part: usize| {
        let mut values: Vec<_> = runs.iter().filter_map(|run| run[row].1.split(" / ").nth(part)).collect();
        values.sort_by(|a, b| f64::total_cmp(&a.parse().unwrap(), &b.parse().unwrap()));
        let (least, median, most) = (values[0], values[values.len() / 2], values[values.len() - 1]);
        if least == most { median.to_owned() } else { format!("{median} ({least}–{most})") }
    };
    let of_row = |row: usize, parts: usize| (0..parts).map(|part| of_part(row, part)).collect::<Vec<_>>().join(" / ");
    runs[0].iter().enumerate().map(|(row, (name, first))| (*name, of_row(row, first.split(" / ").count()))).collect()
}

/// Runs each contender `runs` times, taking turns so that a busy spell of the machine falls on all of them.
pub async fn take_turns<T>(contenders: &[Contender], runs: usize, mut run: impl AsyncFnMut(&Path) -> T) -> Vec<Vec<T>> {
    let mut results: Vec<Vec<T>> = contenders.iter().map(|_| Vec::new()).collect();
    for _ in 0..runs {
        for (contender, results) in contenders.iter().zip(&mut results) {
            results.push(run(&contender.binary).await);
        }
    }
    results
}

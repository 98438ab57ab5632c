//! What the commands that list things for a spreadsheet have in common.

use serde_json::Value;

use super::output;
use crate::text::sanitize;

/// The value of their `-o`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

/// A JSON value as a person reads it. Null is empty.
pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => sanitize(text),
        other => other.to_string(),
    }
}

/// Prints the fields `columns` of each of `rows`.
pub fn print_csv(columns: &[&str], rows: impl IntoIterator<Item = Value>) -> anyhow::Result<()> {
    output::print(csv(columns, rows)?.trim_end())
}

pub(super) fn csv(columns: &[&str], rows: impl IntoIterator<Item = Value>) -> anyhow::Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns)?;
    for row in rows {
        writer.write_record(columns.iter().map(|column| as_text(&text(&row[column]))))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Keeps a spreadsheet from running a cell as a formula. Where `;` parts the cells, one may begin after it.
fn as_text(cell: &str) -> String {
    let is_formula = |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
    cell.split_inclusive(';').flat_map(|part| [if is_formula(part) { "'" } else { "" }, part]).collect()
}

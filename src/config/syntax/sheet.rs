//! A host list as a spreadsheet saves it. Each row becomes the table that `[[hosts]]` would have been.

use std::{fmt::Display, path::Path};

use config::{Map, Value, ValueKind};
use csv::StringRecord;

use crate::config::{
    ConfigError,
    error::position,
    inventory::HOST_KEYS,
    section::{SECRETS_BELONG_IN_FILES, names_a_secret},
    text::trim,
};

const DELIMITERS: [u8; 3] = *b",;\t";
const MAX_TITLE_LINES: usize = 100;
const OTHER_HEADINGS: [(&str, &str); 8] = [
    ("previous_id", "previous_ids"),
    ("host_id", "id"),
    ("bmc_address", "address"),
    ("host_type", "type"),
    ("serial_number", "serial"),
    ("service_tag", "serial"),
    ("user", "username"),
    ("user_name", "username"),
];

#[derive(Debug, PartialEq, Eq)]
enum Column {
    Setting(&'static str),
    Label(String),
    Unnamed,
}

/// Hands over one row at a time, so that a long list is never in memory twice.
pub fn read_rows(
    file: &Path,
    text: &str,
    mut add: impl FnMut(Value) -> Result<(), ConfigError>,
) -> Result<(), ConfigError> {
    let (sheet, body) = Sheet::find_header(file, text)?;
    let (mut reader, mut record) = (reader(body, sheet.delimiter), StringRecord::new());
    let (mut start, mut line) = (0, sheet.header_line + 1);
    while reader.read_record(&mut record).map_err(|error| ConfigError::at(file, line, 1, error))? {
        let end = reader.position().byte() as usize;
        let with_blank_lines = &body[start..end];
        let written = with_blank_lines.trim_start_matches('\n');
        if let Some(row) = sheet.row(line + with_blank_lines.len() - written.len(), written, &record)? {
            add(row)?;
        }
        (start, line) = (end, line + with_blank_lines.matches('\n').count());
    }
    Ok(())
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes())
}

struct Sheet<'a> {
    file: &'a Path,
    delimiter: u8,
    header_line: usize,
    columns: Vec<Column>,
}

impl<'a> Sheet<'a> {
    /// The first line that names both required columns is the header, and settles the delimiter. Returns what follows.
    fn find_header<'t>(file: &'a Path, text: &'t str) -> Result<(Self, &'t str), ConfigError> {
        let mut rest = text;
        for (header_line, line) in (1..=MAX_TITLE_LINES).zip(text.split_inclusive('\n')) {
            rest = &rest[line.len()..];
            for delimiter in DELIMITERS {
                let headings = reader(line, delimiter).into_records().flatten().next().unwrap_or_default();
                if is_header(&headings) {
                    let mut sheet = Self { file, delimiter, header_line, columns: Vec::new() };
                    headings.iter().try_for_each(|heading| sheet.add_column(cell_text(heading)))?;
                    return Ok((sheet, rest));
                }
            }
        }
        let problem = "there is no header row; put one above the hosts that names the columns id and address, \
                       separated by commas, semicolons or tabs";
        Err(ConfigError::at(file, 1, 1, problem))
    }

    fn add_column(&mut self, heading: &str) -> Result<(), ConfigError> {
        let index = self.columns.len();
        let column = column(heading).map_err(|problem| self.error(self.header_line, index, problem))?;
        if let Some(first) = self.columns.iter().position(|other| *other == column && column != Column::Unnamed) {
            let problem = format_args!("\"{heading}\" repeats column {}; remove or rename one", first + 1);
            return Err(self.error(self.header_line, index, problem));
        }
        self.columns.push(column);
        Ok(())
    }

    /// `None` for an empty row, a comment, or the header of a further page.
    fn row(&self, line: usize, written: &str, record: &StringRecord) -> Result<Option<Value>, ConfigError> {
        self.check_quotes(line, written, record)?;
        if record.iter().all(|cell| cell_text(cell).is_empty()) || trim(written).starts_with("# ") {
            return Ok(None);
        }
        if is_header(record) {
            return self.check_repeated_header(line, record).map(|()| None);
        }
        self.check_length(line, record)?;
        let (mut host, mut labels) = (Map::new(), Map::new());
        for (index, cell) in record.iter().map(cell_text).enumerate() {
            let value = || Value::new(Some(&position(line, index + 1)), cell);
            match self.columns.get(index).unwrap_or(&Column::Unnamed) {
                Column::Setting("id") if cell.starts_with('#') => return Ok(None),
                Column::Setting(key @ ("id" | "previous_ids" | "serial")) if is_rounded_number(cell) => {
                    let problem = format_args!(
                        "{key}: the spreadsheet has rounded it to a number; format the column as text and enter it again"
                    );
                    return Err(self.error(line, index, problem));
                }
                Column::Setting(key) => _ = host.insert(key.to_string(), value()),
                Column::Label(key) => _ = labels.insert(key.clone(), value()),
                // An unnamed first column is the row numbers that data tools add.
                Column::Unnamed if cell.is_empty() || index == 0 => {}
                Column::Unnamed => {
                    let problem =
                        "this cell has no heading; name its column, or quote a value that holds the separator";
                    return Err(self.error(line, index, problem));
                }
            }
        }
        host.insert("labels".into(), Value::new(None, ValueKind::Table(labels)));
        Ok(Some(Value::new(Some(&position(line, 1)), ValueKind::Table(host))))
    }

    /// A stray quote makes the reader take the rows below it for part of one cell.
    fn check_quotes(&self, line: usize, written: &str, record: &StringRecord) -> Result<(), ConfigError> {
        let looks_like_a_row = |text: &str| text.matches(char::from(self.delimiter)).count() + 1 >= self.columns.len();
        let unbalanced = || written.matches('"').count() % 2 == 1;
        match record
            .iter()
            .position(|cell| cell.contains('\n') && (unbalanced() || cell.lines().skip(1).any(looks_like_a_row)))
        {
            Some(index) => Err(self.error(line, index, "this cell's opening quote is not closed on its line")),
            None => Ok(()),
        }
    }

    fn check_repeated_header(&self, line: usize, record: &StringRecord) -> Result<(), ConfigError> {
        let mut pairs = record.iter().map(cell_text).zip(&self.columns);
        match pairs.position(|(heading, first)| column(heading).as_ref() != Ok(first)) {
            Some(index) => Err(self.error(line, index, "this header differs from the first; use one order of columns")),
            None => Ok(()),
        }
    }

    /// In a short row nobody can tell which cell was left out, unless it has only the required ones.
    fn check_length(&self, line: usize, record: &StringRecord) -> Result<(), ConfigError> {
        let named = self.columns.iter().rposition(|column| *column != Column::Unnamed).map_or(0, |last| last + 1);
        let is_required = |column: &Column| matches!(column, Column::Setting("id" | "address"));
        if record.len() >= named || (record.len() == 2 && self.columns[..2].iter().all(is_required)) {
            return Ok(());
        }
        let problem = format_args!(
            "the header has {named} columns and this row has {}; keep the separator of each empty cell, or start a \
             comment with \"# \"",
            record.len()
        );
        Err(self.error(line, record.len(), problem))
    }

    fn error(&self, line: usize, index: usize, problem: impl Display) -> ConfigError {
        ConfigError::at(self.file, line, index + 1, problem)
    }
}

/// Also removes quotes that follow a space, and the `="0123"` that makes Excel keep a number as text.
fn cell_text(cell: &str) -> &str {
    let cell = trim(cell);
    let quoted = cell.strip_prefix('=').unwrap_or(cell).strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|inner| !inner.contains('"')).map_or(cell, trim)
}

/// Excel saves a long run of digits as `1.23457E+11`.
fn is_rounded_number(cell: &str) -> bool {
    cell.to_ascii_uppercase().contains("E+") && cell.replace(',', ".").parse::<f64>().is_ok()
}

fn is_header(record: &StringRecord) -> bool {
    ["id", "address"].iter().all(|key| record.iter().any(|cell| setting_name(cell_text(cell)) == *key))
}

/// `Serial Number` becomes `serial`, and `CA-File` becomes `ca_file`.
fn setting_name(heading: &str) -> String {
    let words: Vec<_> = heading.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("_").to_lowercase();
    OTHER_HEADINGS.iter().find(|(other, _)| *other == name).map_or(name, |(_, key)| key.to_string())
}

fn column(heading: &str) -> Result<Column, String> {
    let name = setting_name(heading);
    let prefixed =
        heading.split_once(['.', ':']).filter(|(prefix, _)| matches!(&*setting_name(prefix), "label" | "labels"));
    let typo_of = |key: &&&str| strsim::osa_distance(key, &name) <= if key.len() > 6 { 2 } else { 1 };
    if name == "labels" {
        Err("give each label a column of its own, headed label.NAME".into())
    } else if let Some(key) = HOST_KEYS.iter().find(|key| **key == name) {
        Ok(Column::Setting(key))
    } else if names_a_secret(&name) {
        Err(format!("remove the column \"{heading}\": {SECRETS_BELONG_IN_FILES}"))
    } else if name.is_empty() {
        Ok(Column::Unnamed)
    } else if let Some((_, label)) = prefixed {
        Ok(Column::Label(trim(label).into()))
    } else if let Some(key) =
        HOST_KEYS.iter().filter(|key| !matches!(**key, "id" | "previous_ids" | "labels")).find(typo_of)
    {
        // Taking a misspelt `serial` for a label would switch the identity check off unnoticed.
        Err(format!("\"{heading}\" is close to {key}; correct it, or head it \"label.{heading}\" if it is a label"))
    } else if heading.contains('/') {
        Ok(Column::Label(heading.into()))
    } else {
        Ok(Column::Label(heading.to_lowercase()))
    }
}

//! A host list as a spreadsheet saves it. Each row becomes the table that `[[hosts]]` would have been.

use std::{
    fmt::Display,
    io::{Read, Take},
    path::Path,
};

use config::{Map, Value, ValueKind};
use csv::StringRecord;

use super::{
    columns::{self, BEST_HEADER_SCORE, Column, Header, NamedColumns},
    headings,
};
use crate::config::{Address, ConfigError, error::position, filter::Filter, text::trim, values};

const DELIMITERS: [u8; 3] = *b",;\t";
const MAX_TITLE_LINES: usize = 100;
const MAX_ROW_MIB: usize = 1;
/// More than a spreadsheet has.
const MAX_COLUMNS: usize = 20_000;
/// What exports put in a cell that has no value.
const NO_VALUE: [&str; 7] = ["NULL", "NoObject", "None", "null", "N/A", "-", "—"];
/// What a template puts under its headings.
const COLUMN_DESCRIPTIONS: [&str; 7] = ["string", "str", "text", "varchar", "required", "mandatory", "optional"];
/// Exports give it as the BMC's port, but Redfish is never there.
const IPMI_PORT: &str = "623";

/// The rows of a text, from some line on.
struct Rows<'a> {
    file: &'a Path,
    text: &'a str,
    reader: csv::Reader<Take<&'a [u8]>>,
    line: usize,
}

struct Row<'a> {
    line: usize,
    written: &'a str,
    record: StringRecord,
}

impl<'a> Rows<'a> {
    fn new(file: &'a Path, text: &'a str, line: usize, delimiter: u8) -> Self {
        let mut builder = csv::ReaderBuilder::new();
        let reader =
            builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(text.as_bytes().take(0));
        Self { file, text, reader, line }
    }

    fn next(&mut self) -> Result<Option<Row<'a>>, ConfigError> {
        let (start, mut record) = (self.reader.position().byte() as usize, StringRecord::new());
        // The reader needs eight bytes for each cell, so it is stopped before a row can fill the memory.
        self.reader.get_mut().set_limit((MAX_ROW_MIB << 20) as u64);
        let read = self.reader.read_record(&mut record);
        let end = self.reader.position().byte() as usize;
        if end - start >= MAX_ROW_MIB << 20 {
            let problem = format_args!("this row is longer than the limit of {MAX_ROW_MIB} MiB; is a quote left open?");
            return Err(ConfigError::at(self.file, self.line, 1, problem));
        }
        let has_row = read.map_err(|error| ConfigError::at(self.file, self.line, 1, error))?;
        let with_blank_lines = &self.text[start..end];
        let written = with_blank_lines.trim_start_matches('\n');
        let line = self.line + with_blank_lines.len() - written.len();
        self.line += with_blank_lines.matches('\n').count();
        Ok(has_row.then_some(Row { line, written, record }))
    }
}

impl Row<'_> {
    fn cells(&self) -> Vec<&str> {
        self.record.iter().map(cell_text).collect()
    }
}

pub struct Sheet<'a> {
    rows: Rows<'a>,
    delimiter: u8,
    pub header: Header,
    has_had_a_host: bool,
    /// One for each row that was skipped as an old header.
    pub warnings: Vec<String>,
}

impl<'a> Sheet<'a> {
    /// The header is the first of the lines that look most like one. It settles the delimiter.
    pub fn open(file: &'a Path, text: &'a str, named: &NamedColumns) -> Result<Self, ConfigError> {
        let (mut best, mut best_score, mut rest) = (None, 0, text);
        for (number, line) in (1..=MAX_TITLE_LINES).zip(text.split_inclusive('\n')) {
            for delimiter in DELIMITERS.into_iter().filter(|delimiter| line.contains(char::from(*delimiter))) {
                let mut rows = Rows::new(file, rest, number, delimiter);
                let row = match rows.next() {
                    Ok(Some(row)) if row.record.len() <= MAX_COLUMNS => row,
                    Ok(Some(_)) if best.is_none() => {
                        return Err(ConfigError::at(
                            file,
                            number,
                            1,
                            format_args!("this row has more than the limit of {MAX_COLUMNS} columns"),
                        ));
                    }
                    Err(error) if line.len() >= MAX_ROW_MIB << 20 => return Err(error),
                    // With the wrong delimiter, or within a title, a quote may never close.
                    _ => continue,
                };
                let score = columns::header_score(&row.cells(), named);
                if score > best_score {
                    (best, best_score) = (Some((rows, row, delimiter)), score);
                }
            }
            if best_score == BEST_HEADER_SCORE {
                break;
            }
            rest = &rest[line.len()..];
        }
        let problem = "there is no header row; put one above the hosts that names the columns id and address, \
                       separated by commas, semicolons or tabs, or give their headings in hosts_columns";
        let (rows, row, delimiter) = best.ok_or_else(|| ConfigError::at(file, 1, 1, problem))?;
        let header = Header::read(&row.cells(), named)
            .map_err(|(index, problem)| ConfigError::at(file, row.line, index + 1, problem))?;
        let sheet = Self { rows, delimiter, header, has_had_a_host: false, warnings: Vec::new() };
        sheet.check_quotes(&row).map(|()| sheet)
    }

    /// One host at a time, so that a long list is never in memory twice.
    pub fn next_host(&mut self, mut filter: Option<&mut Filter>) -> Result<Option<Value>, ConfigError> {
        while let Some(row) = self.rows.next()? {
            self.check_quotes(&row)?;
            let mut cells = row.cells();
            if cells.iter().all(|cell| cell.is_empty())
                || ["# ", "```"].iter().any(|mark| trim(row.written).starts_with(mark))
                || self.is_headings(row.line, &cells)?
            {
                continue;
            }
            self.check_length(row.line, &cells)?;
            self.has_had_a_host = true;
            if self.header.is_export {
                cells.iter_mut().filter(|cell| NO_VALUE.contains(cell)).for_each(|cell| *cell = "");
            }
            if !self.cell(&cells, "id").starts_with('#')
                && filter.as_mut().is_none_or(|filter| filter.keeps(self.fields(&cells)))
            {
                return self.host(row.line, &cells).map(Some);
            }
        }
        Ok(None)
    }

    fn cell<'c>(&self, cells: &[&'c str], key: &str) -> &'c str {
        self.header.position(key).and_then(|index| cells.get(index)).copied().unwrap_or_default()
    }

    /// Each cell under its heading, and under the name of the key or label that it becomes.
    fn fields<'c>(&'c self, cells: &'c [&'c str]) -> impl Iterator<Item = (&'c str, &'c str)> {
        self.header.headings.iter().zip(&self.header.columns).zip(cells).flat_map(|((heading, column), &cell)| {
            match column {
                Column::Setting(key) | Column::SettingAndLabel(key, _) => vec![(heading.as_str(), cell), (*key, cell)],
                Column::Label(name) => vec![(name.as_str(), cell)],
                Column::Labels => label_list(cell).flatten().collect(),
                Column::Secret | Column::Unnamed => Vec::new(),
            }
        })
    }

    fn host(&self, line: usize, cells: &[&str]) -> Result<Value, ConfigError> {
        let (mut host, mut labels) = (Map::new(), Map::new());
        for (index, &cell) in cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let value = |text: &str| Value::new(Some(&position(line, index + 1)), text);
            let error = |problem: &str| self.error(line, index, problem);
            let column = self.header.columns.get(index).unwrap_or(&Column::Unnamed);
            match column.key() {
                Some(key @ ("id" | "previous_ids" | "serial")) if is_rounded_number(cell) => {
                    return Err(error(&format!(
                        "{key}: the spreadsheet has rounded it to a number; format the column as text and enter it again"
                    )));
                }
                Some("address") => _ = host.insert("address".into(), value(&self.with_port(line, cell, cells)?)),
                Some("uuid") if let Err(problem) = values::uuid(cell) => {
                    return Err(error(&format!(
                        "uuid: {problem}; to do without this column, set hosts_columns.uuid = \"none\""
                    )));
                }
                Some("port") | None => {}
                Some(key) => _ = host.insert(key.into(), value(cell)),
            }
            match column {
                Column::Label(_) if self.header.is_export && is_a_document(cell) => {}
                Column::Label(name) | Column::SettingAndLabel(_, name) => _ = labels.insert(name.clone(), value(cell)),
                Column::Labels if self.header.is_export && label_list(cell).any(|label| label.is_none()) => {
                    labels.extend((!is_a_document(cell)).then(|| ("labels".into(), value(cell))));
                }
                Column::Labels => {
                    for label in label_list(cell) {
                        let (name, text) = label.ok_or_else(|| error("labels: write them as rack=r4|type=worker"))?;
                        labels.insert(name.into(), value(text));
                    }
                }
                // An unnamed first column is the row numbers that data tools add.
                Column::Unnamed if index > 0 => {
                    return Err(error(
                        "this cell has no heading; name its column, or quote a value that holds the separator",
                    ));
                }
                _ => {}
            }
        }
        if self.header.is_export
            && let Some(key) = ["id", "address"].into_iter().find(|key| !host.contains_key(*key))
        {
            let problem =
                format_args!("the {key} is missing; fill it in, or leave such rows out with hosts_where = \"{key}\"");
            return Err(self.error(line, self.header.position(key).unwrap_or(0), problem));
        }
        host.insert("labels".into(), Value::new(None, ValueKind::Table(labels)));
        Ok(Value::new(Some(&position(line, 1)), ValueKind::Table(host)))
    }

    /// A bad address is left as it is, for the error that any host's would get.
    fn with_port(&self, line: usize, address: &str, cells: &[&str]) -> Result<String, ConfigError> {
        let (Some(index), port) = (self.header.position("port"), self.cell(cells, "port")) else {
            return Ok(address.into());
        };
        // Data tools write a column of numbers that has gaps as `8443.0`.
        let port = port.strip_suffix(".0").unwrap_or(port);
        match address.parse::<Address>() {
            Ok(parsed) if !matches!(port, "" | IPMI_PORT) => {
                parsed.with_port(port).map(|address| address.to_string()).map_err(|problem| {
                    self.error(
                        line,
                        index,
                        format_args!("port: {problem}; if it is not the BMC's, set hosts_columns.port = \"none\""),
                    )
                })
            }
            _ => Ok(address.into()),
        }
    }

    /// Whether the row is the header of a further page, or the old header under a new one.
    fn is_headings(&mut self, line: usize, cells: &[&str]) -> Result<bool, ConfigError> {
        let [id, address] = ["id", "address"].map(|key| self.cell(cells, key));
        let written: Vec<_> = self.header.headings.iter().map(String::as_str).collect();
        let is_repeat =
            ["id", "address"].iter().all(|key| self.cell(cells, key).eq_ignore_ascii_case(self.cell(&written, key)));
        let is_plain = columns::is_plain_header(cells);
        if !(is_repeat
            || is_plain
            || are_headings(id, address)
            || (headings::hints_at(id, "address") && are_headings(address, id)))
        {
            return Ok(false);
        }
        let is_old_header = !self.has_had_a_host && !is_plain && are_headings(id, address);
        match cells.iter().zip(written).position(|(cell, first)| Column::headed(cell) != Column::headed(first)) {
            Some(index) if !is_old_header => {
                Err(self.error(line, index, "this header differs from the first; use one order of columns"))
            }
            Some(_) if self.warnings.len() < MAX_TITLE_LINES => {
                self.warnings
                    .push(format!("line {line} of the host file, \"{id}\", is skipped as a second row of headings"));
                Ok(true)
            }
            _ => Ok(true),
        }
    }

    /// A stray quote makes the reader take the rows below it for part of one cell.
    fn check_quotes(&self, row: &Row<'_>) -> Result<(), ConfigError> {
        let looks_like_a_row =
            |text: &str| text.matches(char::from(self.delimiter)).count() + 1 >= self.header.columns.len();
        let unbalanced = || row.written.matches('"').count() % 2 == 1;
        match row
            .record
            .iter()
            .position(|cell| cell.contains('\n') && (unbalanced() || cell.lines().skip(1).any(looks_like_a_row)))
        {
            Some(index) => Err(self.error(row.line, index, "this cell's opening quote is not closed on its line")),
            None => Ok(()),
        }
    }

    /// In a short row nobody can tell which cell was left out, unless it has only the required ones.
    fn check_length(&self, line: usize, record: &[&str]) -> Result<(), ConfigError> {
        let columns = &self.header.columns;
        let named = columns.iter().rposition(|column| *column != Column::Unnamed).map_or(0, |last| last + 1);
        let is_required = |column: &Column| matches!(column, Column::Setting("id" | "address"));
        if record.len() >= named || (record.len() == 2 && columns[..2].iter().all(is_required)) {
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
        ConfigError::at(self.rows.file, line, index + 1, problem)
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

/// A host called `n1` may well have a BMC called `ilo`, so one cell that reads like a heading is not enough.
fn are_headings(id: &str, address: &str) -> bool {
    let is_words = |cell: &str| !cell.is_empty() && cell.chars().all(|c| c.is_alphabetic() || " _".contains(c));
    let describes_a_column = |cell: &str| COLUMN_DESCRIPTIONS.contains(&&*headings::letters(cell));
    let is_only_a_word =
        headings::letters(address).len() == address.len() && headings::rank(address, "address") != Some(0);
    match headings::hints_at(address, "address") {
        true => headings::hints_at(id, "id") || !(is_only_a_word || id.contains(|c: char| c.is_ascii_digit())),
        false => {
            (headings::hints_at(id, "id") && is_words(address))
                || (describes_a_column(id) && describes_a_column(address))
        }
    }
}

/// `None` for an item that is not `name=value`.
fn label_list(cell: &str) -> impl Iterator<Item = Option<(&str, &str)>> {
    let items = cell.split(['|', ',', ';']).filter(|item| !trim(item).is_empty());
    items.map(|item| {
        item.split_once('=').map(|(name, value)| (trim(name), trim(value))).filter(|(name, _)| !name.is_empty())
    })
}

/// Exports carry long comments, and JSON that may hold secrets. Neither makes a label.
fn is_a_document(cell: &str) -> bool {
    cell.starts_with('{') || values::text(&cell.replace(['\n', '\t'], " ")).is_err()
}

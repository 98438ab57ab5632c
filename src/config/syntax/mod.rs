//! Parsers from each file format to one tree, whose leaves are the text that was written, with its position.
//!
//! Nothing becomes a number or a boolean here, so a serial `0123` or `1.10` survives.

pub mod columns;
pub mod headings;
pub mod sheet;
pub mod toml;
mod yaml;

use std::path::Path;

use config::Value;

use super::{ConfigError, text};

/// The file's extension in lower case, or nothing.
pub fn extension(file: &Path) -> String {
    file.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Reads YAML or JSON if the file's name says so, and otherwise TOML.
pub fn read_tree(file: &Path) -> Result<Value, ConfigError> {
    let text = text::read_document(file)?;
    // On a reload, a file caught half written would drop every host and the guard.
    if text.trim().is_empty() {
        return Err(ConfigError::in_file(file, None, "the file is empty; if that is meant, put a comment in it"));
    }
    match extension(file).as_str() {
        // JSON is a subset of YAML.
        "yaml" | "yml" | "json" => yaml::parse(file, &text),
        _ => toml::parse(file, &text),
    }
}

/// Names what is hard to see on a line that a parser refused, without showing the line.
pub fn syntax_hint(text: &str, line_number: usize) -> &'static str {
    // A parser often notices only on the next line.
    let lines = text.lines().take(line_number).skip(line_number.saturating_sub(2));
    match lines.collect::<Vec<_>>().join("\n") {
        near if near.contains('\u{a0}') => "this line or the one above has a no-break space, so type its spaces again",
        near if near.contains(['“', '”', '‘', '’']) => {
            "this line or the one above has curly quotes, so type straight ones"
        }
        near if near.lines().any(|line| line.starts_with("```")) => "remove the Markdown fence",
        near if near.lines().any(|line| line.trim_start().starts_with("//")) => "begin a comment with #, not //",
        _ => "check the quotes and indentation here, and that each key is set once",
    }
}

/// What to say of a refused file that lists servers in another tool's format.
pub fn foreign_format(text: &str) -> Option<&'static str> {
    if text.contains("pm_addr") || text.contains("pm_type") {
        Some(
            "this is TripleO's instackenv.json, which holds passwords and is not read; make a host list from it with \
             jq -r '\"id,address\", ((.nodes? // .)[] | [.name // .pm_addr, .pm_addr] | @csv)' instackenv.json > hosts.csv, \
             name that in hosts_file, and set the login under [bmc]",
        )
    } else if text.contains("BareMetalHost") && text.contains("metal3.io") {
        Some(
            "this holds Metal3's BareMetalHosts, which are not read; make a host list from them with kubectl get \
             baremetalhosts -A --no-headers -o custom-columns=:.metadata.name,:.spec.bmc.address | awk 'BEGIN {print \
             \"id,address\"} {print $1 \",\" $2}' > hosts.csv, name that in hosts_file, and set the login under [bmc]",
        )
    } else {
        None
    }
}

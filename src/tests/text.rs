use std::io;

use crate::text::*;

#[test]
fn a_chain_names_each_cause_once() {
    let error = anyhow::Error::new(io::Error::other("refused")).context("connect: refused").context("no\nreply");
    assert_eq!(cause_chain(error.as_ref()), "no reply: connect: refused");
}

#[test]
fn sanitized_text_is_one_plain_line() {
    assert_eq!(sanitize(" a\r\n\tb\u{1b}[31m\u{202e}c\u{2028}"), "a b [31m c");
}

#[test]
fn sanitized_text_is_cut_between_characters() {
    for text in ["é".repeat(5000), "😀".repeat(5000), "ab ".repeat(5000)] {
        let line = sanitize(&text);
        assert!((1015..=1024).contains(&line.len()) && line.ends_with('…'), "{} bytes", line.len());
    }
}

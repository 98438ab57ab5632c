use jiff::Timestamp;

use crate::cli::output::*;

#[test]
fn a_table_in_a_pipe_is_aligned_plain_text() {
    let mut table = Table::new(&["HOST", "PROBLEM"]);
    table.table.force_no_tty();
    table.row([("node-10", Tone::Plain), ("a\n\u{1b}[2Jb", Tone::Bad)]);
    table.row([("n2", Tone::Good), ("", Tone::Plain)]);
    assert_eq!(table.to_string().replace(" \n", "\n"), "HOST     PROBLEM\nnode-10  a [2Jb\nn2       -");
}

#[test]
fn text_wraps_between_words_and_under_itself() {
    let wrapped = wrap("Why  ", "one two three https://aap.example.com/7 four", 12);
    assert_eq!(wrapped, "Why  one two\n     three\n     https://aap.example.com/7\n     four");
}

#[test]
fn a_path_is_quoted_only_if_a_shell_needs_it() {
    assert_eq!(shell_word("/etc/a-b/c.toml".as_ref()), "/etc/a-b/c.toml");
    assert_eq!(shell_word("it's $HOME".as_ref()), r#""it's "'$HOME'"#);
}

#[test]
fn a_span_has_two_units_and_is_never_negative() {
    let spans =
        [-5, 59, 200, 3600, 200_000].map(|end| span(Timestamp::UNIX_EPOCH, Timestamp::from_second(end).unwrap()));
    assert_eq!(spans, ["0s", "59s", "3m20s", "1h0m", "2d7h"]);
}

use proptest::{prelude::*, test_runner::RngSeed};

use super::super::{
    framing::Framing,
    schema::{self, ComputerSystem, Problem},
    sse::Scanner,
};
use super::{PowerState, Value, json, system};

const SECRET: &str = "hunter2";

/// JSON of any shape, with the keys that we read.
fn document() -> impl Strategy<Value = Value> {
    let keys = "error|code|[mM]essage|MessageI[dD]|MessageArgs|Messages|@Message\\.ExtendedInfo|Actions|target|UUID";
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        "Base\\.1\\.0\\.ServiceTemporarilyUnavailable|[0-9]{1,25}|(.{0,20}hunter2)+|(?s).{0,400}".prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 4, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            3 => prop::collection::vec((keys, inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn body() -> impl Strategy<Value = Vec<u8>> {
    let whole = || document().prop_map(|document| document.to_string().into_bytes());
    let cut = (whole(), any::<prop::sample::Index>()).prop_map(|(text, end)| text[..end.index(text.len())].to_vec());
    prop_oneof![4 => whole(), 1 => cut, 1 => any::<Vec<u8>>()]
}

/// A line of an event stream, without its end.
fn line() -> impl Strategy<Value = String> {
    "|data|data:[ -~]{0,9}|:[ -~]{0,9}|(id|event|dat|database):[ -~]{0,9}|data "
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_error_body_gives_short_plain_text_without_the_secret(body in body()) {
        let Problem { ids, excerpt, .. } = Problem::parse(&body, &[SECRET]);
        prop_assert!(excerpt.chars().count() <= 300 && ids.iter().all(|id| id.len() <= 100));
        for text in ids.iter().chain([&excerpt]) {
            prop_assert!(!text.contains(SECRET) && !text.contains(char::is_control), "{text:?}");
        }
    }

    #[test]
    fn no_other_field_costs_the_power_state(key in "SKU|UUID|SerialNumber|Actions|@odata\\.id|Id", value in document()) {
        let mut document = system(json!({}));
        document[key] = value;
        let parsed: Option<ComputerSystem> = schema::parse(document.to_string().as_bytes());
        prop_assert_eq!(parsed.map(|system| system.power()), Some(PowerState::On));
    }

    #[test]
    fn events_end_where_the_standard_says_however_they_are_split(
        lines in prop::collection::vec(line(), 0..30),
        line_end in "\n|\r|\r\n",
        chunk_size in 1..40_usize,
    ) {
        let mut has_data = false;
        let mut text = String::new();
        let mut ends = Vec::new();
        for line in &lines {
            has_data |= line.split(':').next() == Some("data");
            if line.is_empty() && std::mem::take(&mut has_data) {
                ends.push(text.len() / chunk_size);
            }
            text.extend([line, &line_end].map(String::as_str));
        }
        ends.dedup();
        let mut scanner = Scanner::default();
        let chunks = text.as_bytes().chunks(chunk_size).enumerate();
        prop_assert_eq!(Vec::from_iter(chunks.filter(|(_, it)| scanner.completes_event(it.iter().copied())).map(|(at, _)| at)), ends);
    }

    #[test]
    fn any_bytes_are_scanned_and_a_blank_line_starts_afresh(bytes in any::<Vec<u8>>()) {
        let mut scanner = Scanner::default();
        scanner.completes_event(bytes.iter().copied());
        prop_assert!(scanner.event_size <= bytes.len());
        scanner.completes_event(*b"\n\n\n");
        prop_assert!(scanner.event_size == 0 && scanner.completes_event(*b"data: x\n\n"));
    }

    #[test]
    fn a_chunked_body_gives_its_content_and_nothing_after_its_end(
        chunks in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..300), 0..6),
        extension in "| |;a=b1",
        after in any::<Vec<u8>>(),
    ) {
        let framed = |chunk: &Vec<u8>| [format!("{:X}{extension}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat();
        let body = chunks.iter().chain([&Vec::new()]).flat_map(framed).chain(after).collect::<Vec<_>>();
        let mut framing = Framing::Size(0);
        prop_assert_eq!(Vec::from_iter(body.into_iter().filter(|byte| framing.is_content(*byte))), chunks.concat());
        prop_assert!(framing.has_ended());
    }

    #[test]
    fn a_chunk_of_an_impossible_size_ends_the_body(size in "[1-9a-f][0-9a-f]{16,40}|[g-z]{0,3}") {
        let mut framing = Framing::Size(0);
        let body = format!("{size}\r\ndata");
        prop_assert!(body.bytes().all(|byte| !framing.is_content(byte)) && framing.has_ended());
    }
}

#[test]
fn a_huge_list_of_messages_is_cut() {
    let messages: Vec<_> = (0..10_000).map(|number| json!({"MessageId": format!("Oem.1.0.E{number}")})).collect();
    let body = json!({"error": {"@Message.ExtendedInfo": messages}}).to_string();
    assert_eq!(Problem::parse(body.as_bytes(), &[]).ids.len(), 256);
}

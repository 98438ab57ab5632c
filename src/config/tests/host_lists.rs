use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};

use super::{Site, assert_refused};
use crate::config::{
    ConfigError, HostList,
    access::Files,
    inventory::{HostsFile, Inventory},
};

const CSV: &str = "id,address,serial,rack\nn1,192.0.2.1,0123,Zürich\nn2,redfish://bmc2:8443,1.10,\n";

fn read(extension: &str, contents: impl AsRef<[u8]>) -> Result<Arc<HostList>, ConfigError> {
    let site = Site::new();
    site.write(&format!("hosts.{extension}"), contents);
    site.load(&format!("hosts_file = 'hosts.{extension}'")).map(|config| config.hosts)
}

#[track_caller]
fn assert_same_hosts(extension: &str, contents: impl AsRef<[u8]>) {
    let contents = contents.as_ref();
    let hosts = read(extension, contents).unwrap_or_else(|error| panic!("{error} in {}", contents.escape_ascii()));
    let summary: Vec<_> =
        hosts.values().map(|h| format!("{} {} {:?} {:?}", h.id, h.address, h.serial, h.labels)).collect();
    let expected =
        [r#"n1 https://192.0.2.1 Some("0123") {"rack": "Zürich"}"#, r#"n2 https://bmc2:8443 Some("1.10") {}"#];
    assert_eq!(summary, expected, "{}", contents.escape_ascii());
}

#[test]
fn every_encoding_is_read() {
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    for text in [CSV.to_owned(), format!("\u{feff}{CSV}")] {
        assert_same_hosts("csv", &text);
        assert_same_hosts("txt", utf16(&text, u16::to_le_bytes));
        assert_same_hosts("CSV", utf16(&text, u16::to_be_bytes));
    }
    assert_same_hosts("csv", encoding_rs::WINDOWS_1252.encode(CSV).0);
}

#[test]
fn a_table_is_read_as_people_save_it() {
    let header = "id,address,serial,rack";
    for text in [
        CSV.replace(',', ";").replace('\n', "\r\n") + ";;;\r\n",
        CSV.replace(',', "\t").replace('\n', "\r"),
        CSV.replace(',', " ,\u{a0}").replace('\n', ",\n\n"),
        CSV.replace(header, " Host ID ,BMC-Address,SERIAL NUMBER,RACK"),
        CSV.replace(header, "# id,address,serial,label.rack"),
        CSV.replace("0123", "=\"0123\"").replace("1.10", " \"1.10\""),
        CSV.replace("n2", &format!("# retired: n0\n#n3,192.0.2.3,,\n{header}\nn2")),
        CSV.lines().zip(["", "0", "1"]).map(|(line, index)| format!("{index},{line}\n")).collect(),
        format!("sep=,\nRack 4; 19\" cabinets,,,\n,,,\n{CSV}\u{1a}"),
    ] {
        assert_same_hosts("csv", text);
    }
}

#[test]
fn structured_lists_are_read() {
    let yaml = "- &n1 {id: n1, address: 192.0.2.1, serial: 0123, labels: {rack: Zürich}}
- {<<: *n1, id: n2, address: 'redfish://bmc2:8443', serial: 1.10, labels: ~, type: ''}";
    let json =
        "[\n\t{\"id\":\"n1\",\"address\":\"192.0.2.1\",\"serial\":\"0123\",\"labels\":{\"rack\":\"Z\\u00fcrich\"}},
\t{\"id\":\"n2\",\"address\":\"redfish:\\/\\/bmc2:8443\",\"serial\":1.10,\"uuid\":null}\n]";
    let toml = "[[hosts]]\nid = 'n1'\naddress = '192.0.2.1'\nserial = '0123'\nlabels.rack = 'Zürich'
[[hosts]]\nid = 'n2'\naddress = 'redfish://bmc2:8443'\nserial = 1.10";
    assert_same_hosts("yaml", yaml);
    assert_same_hosts("yml", format!("---\nhosts:\n{yaml}\n---\n"));
    assert_same_hosts("json", json);
    assert_same_hosts("json", format!("{{\"hosts\":{json}}}"));
    assert_same_hosts("toml", toml);
}

#[test]
fn other_columns_are_labels() {
    let hosts = read("csv", "id,address,Rack,example.io/Zone,Label: Type,Notes\nn1,a,R4,b,c,\"two,\nlines\"").unwrap();
    let labels = format!("{:?}", hosts["n1"].labels);
    assert_eq!(labels, r#"{"Type": "c", "example.io/Zone": "b", "notes": "two, lines", "rack": "R4"}"#);
}

#[test]
fn an_ambiguous_table_is_refused_at_its_line_and_column() {
    let cases: &[(&str, &[&str])] = &[
        ("n1,192.0.2.1,hunter2", &["hosts.csv, line 1", "no header row"]),
        ("", &["no header row"]),
        ("Title\nid,address,BMC Password\nn1,a,hunter2", &["line 2, column 3", "password_file"]),
        ("id,address,serail\nn1,a,1", &["line 1, column 3", "close to serial"]),
        ("id,address,Serial,serial number", &["column 4", "repeats column 3"]),
        ("id,address\n\n\nn1,a,hunter2", &["line 4, column 3", "no heading"]),
        ("id,address,serial,rack\nn1,a,r4", &["line 2, column 4", "this row has 3"]),
        ("id,address\nn1;a", &["line 2", "this row has 1"]),
        ("id,address,note\nn1,a,\"x\nn2,b,y\n", &["line 2, column 3", "quote"]),
        ("id,address,note\nn1,a,\"x\nn2,b,y\"\n", &["line 2, column 3", "quote"]),
        ("id,address,note\r\nn1,a,\"x\r\ny\"\r\n\r\nn2,,", &["line 5", "hosts[n2].address: is missing"]),
        ("id,address\nn1,a\naddress,id\nb,n2", &["line 3, column 1", "header differs"]),
        ("id,address\nn1,a\nTotal,1", &["line 3, column 2", "four decimal numbers"]),
        ("id,address\npassword: hunter2,", &["line 2", "address: is missing"]),
        ("id;address;serial\nn1;a;1,23457E+11", &["line 2, column 3", "format the column as text"]),
        ("id,address,uuid\nn1,a,hunter2", &["line 2, column 3", "UUID"]),
        ("id,address,fingerprint\nn1,a,sha256:ab", &["line 2, column 3", "64 hexadecimal"]),
        ("id,address\nn\u{1b}1,a", &["line 2, column 1", "control characters"]),
    ];
    for (text, parts) in cases {
        assert_refused(read("csv", text), parts);
    }
}

#[test]
fn what_is_not_a_host_list_is_refused() {
    assert_refused(read("csv", b"PK\x03\x04\x14\0"), &["a workbook as CSV"]);
    assert_refused(read("xlsx", CSV), &["must end in .csv"]);
    assert_refused(read("csv", [CSV.as_bytes(), b"n3,c,,Z\xfcrich"].concat()), &["line 4 is not UTF-8"]);
    assert_refused(read("yaml", "# none"), &["hosts: is missing"]);
    assert_refused(read("json", "[{\"id\": \"n1\", \"address\": \"a\"},"), &["bad syntax"]);
    assert_refused(read("yaml", "- {id: a, address: a, password: hunter2}"), &["line 1, column 23", "password_file"]);
    assert_refused(read("yaml", "- {id: a, address: a, labels: {pwd: hunter2}}"), &["labels.pwd", "password_file"]);
}

#[test]
fn one_machine_cannot_have_two_entries() {
    assert_refused(read("csv", "id,address\nn1,a\nn1,b"), &["line 3, column 1", "\"n1\" is already"]);
    let system = "bmc/redfish/v1/Systems/Node1";
    for (first, second) in [("bmc", "http://BMC./"), ("bmc", system), (system, "bmc"), (system, &format!("{system}/"))]
    {
        assert_refused(read("csv", format!("id,address\nn1,{first}\nn2,{second}")), &["line 3", "\"n2\"", "\"n1\""]);
    }
    let distinct = format!("id,address\nn1,{system}\nn2,{system}0\nn3,bmc:8443");
    assert_eq!(read("csv", distinct).unwrap().len(), 3);

    let site = Site::new();
    site.write("hosts.csv", CSV);
    assert_refused(site.load("hosts_file = 'hosts.csv'\nhosts = [{id = 'n2', address = 'x'}]"), &["hosts.csv, line 3"]);
}

#[test]
fn previous_ids_are_read_from_every_format() {
    for (extension, text) in [
        ("csv", "id,address,Previous IDs\nn1,a,\"007, b\"\nn2,b,"),
        ("csv", "id,address,previous_id\nn1,a,007|b\nn2,b,"),
        ("yaml", "- {id: n1, address: a, previous_ids: [007, b]}\n- {id: n2, address: b, previous_ids: []}"),
        ("toml", "hosts = [{id = 'n1', address = 'a', previous_ids = ['007', 'b']}, {id = 'n2', address = 'b'}]"),
    ] {
        let hosts = read(extension, text).unwrap();
        assert_eq!(hosts.values().flat_map(|host| host.ids()).collect::<Vec<_>>(), ["n1", "007", "b", "n2"], "{text}");
    }
}

#[test]
fn no_id_can_mean_two_hosts() {
    for rows in ["n1,a,x\nn2,b,x", "n1,a,n2\nn2,b,", "n1,a,\nn2,b,n1", "n2,b,\nn1,a,n1", "n2,b,\nn1,a,x|x"] {
        let refused = read("csv", format!("id,address,previous_ids\n{rows}"));
        assert_refused(refused, &["line 3", "already names the host \"n1\""]);
    }
}

#[test]
fn the_host_limit_is_exact() {
    let (site, mut files, host) = (Site::new(), Files::default(), Arc::default());
    let mut inventory = Inventory::new(&mut files, Arc::default());
    inventory.hosts = (1..100_000).map(|n| (format!("{n:06}"), Arc::clone(&host))).collect();
    let path = site.write("hosts.csv", "id,address\nlast,a\nover,b");
    let added = inventory.add_file(HostsFile { path, columns: Default::default(), filter: None });
    assert_refused(added, &["line 3,", "limit of 100000 hosts"]);
}

#[test]
fn hosts_that_override_nothing_share_their_settings() {
    let hosts = read("csv", "id,address,auth\na,a,\nb,b,\nc,c,Basic").unwrap();
    assert!(Arc::ptr_eq(&hosts["a"].access, &hosts["b"].access) && hosts["c"].access != hosts["a"].access);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_list_is_read_or_refused_in_one_line(
        (extension, text) in prop::sample::select(vec![
            ("csv", CSV),
            ("yaml", "hosts:\n- &a {id: é, address: a}\n- <<: *a\n  id: b\n  address: b\n"),
            ("toml", "[[hosts]]\nid = 'é'\naddress = \"a\"\nlabels = {a = 1.0}\n"),
        ]),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\"',;\n\r\t[{*#:\0\xc3\xff"[..])), 1..5),
    ) {
        let mut bytes = text.as_bytes().to_vec();
        for (place, byte) in damage {
            bytes.insert(place.index(bytes.len()), byte);
        }
        if let Err(error) = read(extension, bytes) {
            let message = error.to_string();
            prop_assert!(message.contains(&format!("hosts.{extension}")) && !message.contains(char::is_control), "{}", message);
        }
    }
}

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use super::{Site, assert_refused};
use crate::config::{Pin, Pins, PinsWriter, Trust};

fn entry(id: &str, byte: u8, serial: &str) -> String {
    format!("[\"{id}\"]\nfingerprint = \"sha256:{}\"\nserial = \"{serial}\"\n", hex::encode([byte; 32]))
}

fn save(site: &Site, changes: &[(&str, u8, &str)]) -> anyhow::Result<()> {
    let pin = |byte: u8, serial: &str| Pin { fingerprint: Some([byte; 32]), serial: Some(serial.into()) };
    let changes: BTreeMap<_, _> =
        changes.iter().map(|(id, byte, serial)| (id.to_string(), pin(*byte, serial))).collect();
    PinsWriter::open(&site.path("pins.toml"))?.save(&changes)
}

#[test]
fn a_pin_beats_the_defaults_and_yields_to_the_host_list_with_a_warning() {
    let site = Site::new();
    let rows =
        "id,address,previous_ids,serial,insecure\na,a,,,\nb,b,old,,\nc,c,,OWN,\nd,d,,,true\ne,e,,,\nf,f,,sf,false";
    site.write("hosts.csv", rows);
    let toml = "hosts_file = 'hosts.csv'\npins_file = 'pins.toml'\nbmc.insecure = true";
    assert_eq!(site.load(toml).unwrap().hosts["a"].access.trust, Trust::Insecure);

    let pins = [("a", "SA"), ("old", "SB"), ("c", "SC"), ("d", "SD"), ("f", "SF"), ("gone", "SG")];
    site.write("pins.toml", pins.map(|(id, serial)| entry(id, 1, serial)).concat());
    let config = site.load(toml).unwrap();
    let hosts = || config.hosts.values();
    let serials: Vec<_> = hosts().map(|host| host.serial.as_deref().unwrap_or_default()).collect();
    let pinned: Vec<_> = hosts().map(|host| host.access.trust == Trust::Pinned([1; 32])).collect();
    assert_eq!(serials, ["SA", "SB", "OWN", "SD", "", "sf"]);
    assert_eq!(pinned, [true, true, true, false, false, true]);
    assert!(config.warnings().iter().any(|line| line.starts_with("c, d: the host list and pins_file disagree")));
}

#[test]
fn a_damaged_file_is_not_taken_for_an_empty_one() {
    let site = Site::new();
    for (contents, words) in [
        ("[a]\nfingerprint = 'sha256:12'", "line 2, column 1: a.fingerprint"),
        ("[a]\nserail = 'X'", "did you mean serial?"),
        ("[a]\n[a]", "duplicate"),
        ("[a]\n[' a']", "two entries"),
        ("[a]\nserial = \"X", "not valid TOML"),
    ] {
        site.write("pins.toml", contents);
        assert_refused(site.load("pins_file = 'pins.toml'"), &["pins.toml", words]);
        assert!(save(&site, &[("b", 1, "B")]).is_err());
        assert_eq!(fs::read_to_string(site.path("pins.toml")).unwrap(), contents);
    }
}

#[test]
fn saving_keeps_other_entries_comments_the_mode_and_a_link() {
    let site = Site::new();
    let kept = format!("# Checked on site.\n{}", entry("gone", 1, "G"));
    let file = site.write("elsewhere/pins", format!("{kept}{}[b] # new board", entry("a", 1, "A")));
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink(&file, site.path("pins.toml")).unwrap();

    save(&site, &[("a", 2, "A2"), ("b", 3, "B"), ("c", 4, "C")]).unwrap();
    let b = entry("b", 3, "B").replace("[\"b\"]", "[b] # new board");
    let expected = format!("{kept}{}{b}\n{}", entry("a", 2, "A2"), entry("c", 4, "C"));
    assert_eq!(fs::read_to_string(&file).unwrap(), expected);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn what_a_bmc_calls_its_serial_stays_one_value() {
    let (site, odd) = (Site::new(), "x\"] [y\\ '''#é");
    save(&site, &[("r4.u21", 1, odd), (odd, 2, "0123")]).unwrap();
    let pins = Pins::read(&site.path("pins.toml")).unwrap();
    assert_eq!(["r4.u21", odd].map(|id| pins.get(id).unwrap().serial.as_deref()), [Some(odd), Some("0123")]);
}

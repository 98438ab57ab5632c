//! What inventory tools call the columns that we can use.

use std::sync::LazyLock;

use regex::Regex;

const BMC: &str = "(cf|powerparameters)?(bmc|ibmc|ipmi|redfish|i?drac|ilo|ilom|lom|xcc|imm|cimc|irmc|oob|outofband)+";
const ADDRESS: &str = "(ip(v?[46])?(addr(ess)?|host)?|addr(ess)?|host(name)?|fqdn|ur[il]|endpoint)";
const MACHINE: &str = "(host|node|server|machine|device|system|computer|product)";
/// MAAS and Beaker write `power_address`, and TripleO `pm_addr`.
const POWER: &str = "(powerparameters)?(power|pm)";

const SERIAL_WORDS: [&str; 8] = ["serial", "serno", "sernr", "serienn", "deserie", "desérie", "servicetag", "svctag"];

/// Patterns over a heading's `letters`. Where a key has two, the second counts only if the first finds no column.
static USUAL: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
    let patterns = [
        ("id", format!("{MACHINE}?(host)?name|(host|node|server|machine)(id)?|id|fqdn")),
        ("address", format!("({BMC}(mgmt|management)?|{POWER}){ADDRESS}|{ADDRESS}{BMC}|address")),
        ("address", BMC.into()),
        ("port", format!("({BMC}|{POWER})(https)?port")),
        ("port", "(https)?port".into()),
        ("username", format!("({BMC}|{POWER})(user(name|id)?|login)")),
        ("serial", format!("(cf)?{MACHINE}?(serial(number|num|nbr|no|nr)?|seriennummer|sn|s(ervice|vc)tag)+")),
        ("uuid", format!("({MACHINE}|smbios|bios|hardware)?uuid")),
        ("fingerprint", format!("({BMC})?(tls|ssl|cert|certificate|sha256)*(finger|thumb)print(sha256)?")),
        ("type", "(host)?type".into()),
        ("previous_ids", "previous(host)?ids?".into()),
    ];
    patterns.into_iter().map(|(key, pattern)| (key, whole(&pattern))).collect()
});

/// These are as often the operating system's address, which must never be sent the BMC's password.
static ANY_ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    whole(&format!("(primary|mgmt|management|admin|{MACHINE})?(ip(v?[46])?(addr(ess)?|host)?|addr(ess)?)"))
});

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^({pattern})$")).expect("our own pattern")
}

/// `Serial No.`, `serial_no` and `SerialNo` all become `serialno`.
pub fn letters(heading: &str) -> String {
    heading.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "")
}

/// Whether a heading is a usual one for `key`, and if so how sure that is. Lower is surer.
pub fn rank(heading: &str, key: &str) -> Option<usize> {
    let heading = letters(heading);
    USUAL.iter().filter(|(known, _)| *known == key).position(|(_, pattern)| pattern.is_match(&heading))
}

/// Whether a column might hold `key`, though only a person can say so.
pub fn hints_at(heading: &str, key: &str) -> bool {
    let name = letters(heading);
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    let has_sn = || heading.split(|c: char| !c.is_alphanumeric() && c != '/').any(|word| letters(word) == "sn");
    rank(heading, key).is_some()
        || match key {
            "address" => ANY_ADDRESS.is_match(&name),
            "serial" => (has(&SERIAL_WORDS) || has_sn()) && !has(&["console", "baud", "serialport"]),
            _ => false,
        }
}

/// Whether a column is about something else that has ports.
pub fn names_other_equipment(heading: &str) -> bool {
    ["switch", "pdu", "patch", "panel", "console", "kvm", "vlan"].iter().any(|word| letters(heading).contains(word))
}

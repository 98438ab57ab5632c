//! Host lists that an inventory tool wrote.

use super::{SECRET, Site, assert_refused};
use crate::config::{Config, ConfigError};

const NETBOX: &str = "\
Name,Status,Role,Type,IP Address,ID,Serial number,Site Group,OOB IP,Comments,Config context
n1,Active,Bare Metal,\"X1 (2U, dual)\",198.51.100.1/24,91,SN1,East,192.0.2.1/24,\"two\nlines\",\"{'key': 'hunter2'}\"
pdu-1,Active,PDU,P1,,92,,East,,,
";

fn read(name: &str, text: &str, settings: &str) -> Result<Config, ConfigError> {
    let site = Site::new();
    site.write(name, text);
    site.load(&format!("hosts_file = '{name}'\n{settings}"))
}

/// Each host's id, address, serial, user and labels.
#[track_caller]
fn hosts(text: &str, settings: &str) -> Vec<String> {
    let config = read("hosts.csv", text, settings).unwrap_or_else(|error| panic!("{error} in {text}"));
    assert!(!format!("{config:?}").contains(SECRET));
    let lines = config.hosts.values().map(|host| {
        let fields =
            [Some(&host.id), Some(&host.address.to_string()), host.serial.as_ref(), host.access.username.as_ref()]
                .map(|field| field.cloned().unwrap_or("-".into()));
        let labels = host.labels.iter().map(|(name, value)| format!("{name}={value}"));
        fields.into_iter().chain(labels).collect::<Vec<_>>().join(" ")
    });
    lines.collect()
}

#[test]
fn an_export_that_names_its_bmcs_is_read_as_it_is() {
    for (text, expected) in [
        (
            "hostname,bmc_ip,bmc_username,bmc_password,bmc_port,ip_address,labels\nn1,192.0.2.1,root,hunter2,8443,x,a=1|b=2",
            "n1 https://192.0.2.1:8443 - root a=1 b=2 ip_address=x",
        ),
        (
            "GROUP_NAME,SERVICE_TAG,PARENT_SERVICE_TAG,HOSTNAME,ADMIN_IP,BMC_MAC,BMC_IP\ng,S1,S0,n1,x,m,192.0.2.1",
            "n1 https://192.0.2.1 S1 - admin_ip=x bmc_mac=m group_name=g parent_service_tag=S0",
        ),
        (
            "hostname,power_type,power_user,power_pass,power_address,k_g\nserver,ipmi,root,hunter2,192.0.2.1,hunter2",
            "server https://192.0.2.1 - root power_type=ipmi",
        ),
        (
            "name,serial,secrets_group__name,primary_ip4__host,cf_bmc_ip\nn1,NULL,NoObject,NoObject,2001:db8::1/64",
            "n1 https://[2001:db8::1] - -",
        ),
        (
            "Node,ipmi_address,ipmi_port,username,IPMI User\nn1,bmc,623,ubuntu,root",
            "n1 https://bmc - root username=ubuntu",
        ),
        (
            "Rack 4\nServer Name;iLO;iLO IP Address;\"Serial\nNo.\"\nn1;5;192.0.2.1;S1",
            "n1 https://192.0.2.1 S1 - ilo=5",
        ),
        ("Host,iDRAC,S/N\nHost,iDRAC,S/N\nn1,192.0.2.1,S1\nHOST,IDRAC,S/N", "n1 https://192.0.2.1 S1 -"),
        ("```csv\nname,bmc,port,labels\nn1,a,8443.0,gpu\n```", "n1 https://a:8443 - - labels=gpu"),
    ] {
        assert_eq!(hosts(text, ""), [expected]);
    }
}

#[test]
fn an_ambiguous_export_says_which_columns_could_be_meant() {
    for (text, words) in [
        (NETBOX, "the id could be in \"Name\" or \"ID\"; say which"),
        ("Name,IP Address\nn1,192.0.2.1", "hosts_columns = { address = \"IP Address\" }"),
        ("Name,BMC IP,BMC Hostname\nn1,192.0.2.1,a", "address could be in \"BMC IP\" or \"BMC Hostname\""),
        ("Compute,BMC IP,role,driver,pw\nn1,192.0.2.1,server,ipmi,hunter2", "no column is known to hold the id"),
        ("Name,BMC,Switch,Port\nn1,a,sw1,12", "port could be in \"Port\""),
        ("Name,Address,BMC IP\nn1,a,b", "{ address = \"BMC IP\" }"),
        ("id,address,Serial No.,S/N\nn1,a,1,2", "serial could be in \"Serial No.\" or \"S/N\""),
    ] {
        assert_refused(read("hosts.csv", text, ""), &["line 1", words, "hosts_columns"]);
    }
}

#[test]
fn columns_are_named_and_rows_picked_in_the_configuration() {
    let labels = "comments=two lines id=91 ip address=198.51.100.1/24 role=Bare Metal site group=East status=Active";
    for selector in ["role=Bare Metal", "Role notin (PDU),Site Group=East", "address", "type=X1 (2U, dual)", "OOB IP"] {
        let settings = format!("hosts_columns.id = 'name'\nhosts_where = '{selector}'");
        assert_eq!(hosts(NETBOX, &settings), [format!("n1 https://192.0.2.1 SN1 - {labels}")], "{selector}");
    }
    let columns = "hosts_columns = {id = 'Rechner', address = 'Karte', serial = 'none'}";
    assert_eq!(hosts("Rechner;Karte;S/N\nn1;a;1", columns), ["n1 https://a - - S/N=1"]);
    let yaml = "- {id: a, address: a, labels: {role: server}}\n- {id: b, labels: {role: pdu}}";
    assert_eq!(read("hosts.yaml", yaml, "hosts_where = 'role=server'").unwrap().hosts.len(), 1);
}

#[test]
fn a_mistake_in_naming_or_picking_is_refused() {
    for (settings, words) in [
        ("hosts_columns.id = 'Name'", "line 4, column 9: the address is missing"),
        ("hosts_columns = {id = 'Name', serial = 'Tag'}", "no column is headed \"Tag\""),
        ("hosts_columns = {id = 'Name', serial = 'Name'}", "another key names too"),
        ("hosts_columns.adress = 'OOB IP'", "did you mean address?"),
        ("hosts_columns.id = 'Name'\nhosts_where = 'address,rol!=PDU'", "asks about \"rol\""),
        ("hosts_columns.id = 'Name'\nhosts_where = 'role=server'", "matches no host"),
        ("hosts_where = 'role=a=b'", "hosts_where: expected terms"),
    ] {
        assert_refused(read("hosts.csv", NETBOX, settings), &[words]);
    }
    assert_refused(read("hosts.csv", "name,bmc,port\nn1,a,eth0", ""), &["line 2, column 3", "hosts_columns.port"]);
    assert_refused(read("hosts.csv", "name,bmc,port\nn1,a:1,2", ""), &["differs from the one in the address"]);
    assert_refused(Site::new().load("hosts_where = 'a'"), &["only to hosts_file"]);
}

#[test]
fn a_plain_table_keeps_its_ids_addresses_and_labels() {
    let text = "id,address,hostname,bmc_ip,port,SerialNumber,Previous IP\nn1,a,web,b,7,S1,c";
    assert_eq!(hosts(text, ""), ["n1 https://a S1 - bmc_ip=b hostname=web port=7 previous ip=c serialnumber=S1"]);
    assert_eq!(hosts("id,address,serial,Serial No.\nn1,a,S1,7", ""), ["n1 https://a S1 - serial no.=7"]);
    assert_eq!(hosts("id,address\nn1,ilo\nweb,bmc", "").len(), 2);
}

#[test]
fn a_column_that_is_not_used_as_it_seems_is_warned_of() {
    let warnings = |text: &str, settings: &str| read("hosts.csv", text, settings).unwrap().warnings().join("\n");
    assert!(warnings("name,bmc,bmc_password\nn1,a,hunter2", "").contains("\"bmc_password\" is not read"));
    assert!(warnings("ID,Address,OOB IP\nn1,a,b", "").contains("\"OOB IP\" is only a label"));
    assert!(warnings("id,address\nNODE,ILO_IP\nn1,a", "").contains("line 2 of the host file, \"NODE\", is skipped"));
}

#[test]
fn a_column_that_may_hold_the_serial_is_never_just_a_label() {
    for heading in
        ["Ser. No.", "HW_SN", "Numéro de série", "Dell Service Tag", "Chassis Serial", "Serial-Nº", "Serial ID"]
    {
        let table = format!("id,address,{heading}\nn1,a,S1");
        assert_refused(read("hosts.csv", &table, ""), &[&format!("serial = \"{heading}\""), "\"none\""]);
        assert!(hosts(&table, &format!("hosts_columns.serial = '{heading}'"))[0].starts_with("n1 https://a S1"));
    }
    assert_eq!(hosts("id,address,Series,Serial Console\nn1,a,b,c", "").len(), 1);
}

#[test]
fn a_second_row_of_headings_is_not_a_host() {
    for old in [
        "NODE,ILO_IP",
        "hostname,ip",
        "Server Name,iDRAC Address",
        "Rechner,BMC_IP",
        "name,bmc",
        "Server,Management",
        "string,string",
        "required,required",
    ] {
        assert_eq!(hosts(&format!("id,address\n{old}\nn1,a"), ""), ["n1 https://a - -"], "{old}");
    }
    for rows in ["ILO_IP,NODE\na,n1", "n1,a\nNODE,ILO_IP"] {
        assert_refused(read("hosts.csv", &format!("id,address\n{rows}"), ""), &["header differs"]);
    }
}

#[test]
fn another_tools_format_is_named_with_its_remedy() {
    let nodes = r#"{"nodes": [{"name": "n1", "pm_addr": "192.0.2.1", "pm_password": "hunter2"}]}"#;
    assert_refused(read("instackenv.json", nodes, ""), &["TripleO's instackenv.json", "> hosts.csv"]);
    let stream =
        "kind: Secret\nstringData: {password: hunter2}\n---\napiVersion: metal3.io/v1alpha1\nkind: BareMetalHost";
    assert_refused(read("hosts.yaml", stream, ""), &["Metal3's BareMetalHosts", "> hosts.csv"]);
}

#[test]
fn a_file_that_would_fill_the_memory_is_refused_unparsed() {
    let commas = ",".repeat(2 << 20);
    assert_refused(read("hosts.csv", &commas, ""), &["line 1", "limit of 1 MiB"]);
    assert_refused(read("hosts.csv", &format!("id,address\n{commas}"), ""), &["line 2", "limit of 1 MiB"]);
    assert_refused(read("hosts.csv", &format!("id,address{}", &commas[..30_000]), ""), &["limit of 20000 columns"]);
    assert_refused(read("hosts.toml", &"{".repeat(1_100_000), ""), &["limit of", "as CSV"]);
}

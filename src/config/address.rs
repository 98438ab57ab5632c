//! The ways in which people, Metal3 and Ironic write the address of a BMC.

use std::{
    net::{IpAddr, Ipv6Addr},
    num::NonZeroU16,
    str::FromStr,
};

use url::{Host, Url};

use super::{Address, values::CREDENTIALS_IN_URL};

const EXPECTED: &str = "write a host name or IP address, or a URL such as \"https://192.0.2.21/redfish/v1/Systems/1\"";
const SERVICE_ROOT: &str = "/redfish/v1";
/// Metal3's schemes choose a boot method. For power they all mean the same.
const METAL3_SCHEMES: [&str; 7] = [
    "redfish",
    "redfish-virtualmedia",
    "redfish-uefihttp",
    "idrac-redfish",
    "idrac-virtualmedia",
    "ilo5-redfish",
    "ilo5-virtualmedia",
];

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('@') {
            return Err(CREDENTIALS_IN_URL.into());
        }
        // The URL parser would drop or reinterpret these without a word.
        if text.contains(|c: char| c.is_whitespace() || c.is_control() || "?#\\".contains(c)) {
            return Err(format!("must not hold a space, ?, # or \\; {EXPECTED}"));
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("https", without_prefix_length(text)));
        let transport = transport(&scheme.to_ascii_lowercase())?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let authority = authority.parse::<Ipv6Addr>().map_or_else(|_| authority.into(), |ip| format!("[{ip}]"));
        let url =
            Url::parse(&format!("{transport}://{authority}{path}")).map_err(|error| format!("{error}; {EXPECTED}"))?;
        check_authority(&url, &authority)?;
        Ok(Self { origin: url.origin().ascii_serialization(), system: system_path(url.path())? })
    }
}

impl Address {
    pub(super) fn with_port(self, port: &str) -> Result<Self, String> {
        let port = port.parse::<NonZeroU16>().map_err(|_| "must be a number from 1 to 65535")?.get();
        let mut url = Url::parse(&self.origin).map_err(|error| error.to_string())?;
        if url.port().is_some_and(|written| written != port) || url.set_port(Some(port)).is_err() {
            return Err("differs from the one in the address".into());
        }
        Ok(Self { origin: url.origin().ascii_serialization(), ..self })
    }
}

/// Inventories give an interface's address with the size of its network, as `192.0.2.21/24`.
fn without_prefix_length(text: &str) -> &str {
    let Some((ip, length)) = text.split_once('/') else { return text };
    match (ip.parse(), length.parse::<u8>()) {
        (Ok(IpAddr::V4(_)), Ok(..=32)) | (Ok(IpAddr::V6(_)), Ok(..=128)) => ip,
        _ => text,
    }
}

fn transport(scheme: &str) -> Result<&'static str, String> {
    let (driver, transport) = scheme.split_once('+').unwrap_or((scheme, "https"));
    match (scheme, transport) {
        ("https", _) => Ok("https"),
        ("http", _) => Ok("http"),
        (_, "https") if METAL3_SCHEMES.contains(&driver) => Ok("https"),
        (_, "http") if METAL3_SCHEMES.contains(&driver) => Ok("http"),
        _ => Err(format!(
            "{scheme}:// is not Redfish, the only protocol spoken here; if the BMC has Redfish, use https://"
        )),
    }
}

fn check_authority(url: &Url, written: &str) -> Result<(), String> {
    let is_name = |name: &str| {
        let is_label = |label: &str| {
            label.contains(char::is_alphanumeric) && label.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
        };
        name.len() <= 253 && name.strip_suffix('.').unwrap_or(name).split('.').all(is_label)
    };
    match url.host() {
        _ if written.is_empty() || written.ends_with(':') => Err(format!("is incomplete; {EXPECTED}")),
        _ if url.port() == Some(0) => Err("must have a port from 1 to 65535".into()),
        // URLs read `192.0.2.010` as octal and `10.1` as `10.0.0.1`, which would be some other machine.
        Some(Host::Ipv4(ip)) if written.split(':').next() != Some(&ip.to_string()) => {
            Err("must have four decimal numbers without leading zeros, such as \"192.0.2.21\"".into())
        }
        Some(Host::Domain(name)) if !is_name(name) => Err(format!("is not a host name; {EXPECTED}")),
        _ => Ok(()),
    }
}

fn system_path(path: &str) -> Result<Option<String>, String> {
    let compared = path.trim_end_matches('/').to_ascii_lowercase();
    match compared.strip_prefix(SERVICE_ROOT) {
        _ if matches!(compared.as_str(), "" | "/redfish") => Ok(None),
        Some("" | "/systems") => Ok(None),
        Some(below) if below.starts_with('/') => Ok(Some(path.into())),
        _ => Err(format!(
            "has a path outside {SERVICE_ROOT}; remove it, or name a system such as {SERVICE_ROOT}/Systems/1"
        )),
    }
}

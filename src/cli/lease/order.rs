//! What `lease` is asked for, and the manifests that say so.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use url::Url;

use super::keys;
use crate::{
    cli::{names, when},
    config::Config,
    lease::{API_GROUP, API_VERSION, EXPIRES_ANNOTATION, GROUP_LABEL, GROUP_SIZE_ANNOTATION, Kind},
    plan::{self, MAX_GROUP_SIZE},
    store::schema,
    text::sanitize,
};

pub const ANY_TYPE: &str = "*";
pub const NO_TEMPLATE: &str = "noop";
/// Any template but `noop` runs the job, and the playbooks then go by `imageURL` alone.
const ISO_TEMPLATE: &str = "iso";

#[derive(Default, clap::Args)]
#[command(group = clap::ArgGroup::new("hosts").required(true).multiple(true))]
pub struct Order {
    /// The lease's name, or the group's
    pub name: String,
    /// The type of host, or * for any
    #[arg(long = "type", value_name = "TYPE", group = "hosts")]
    pub host_type: Option<String>,
    /// Only hosts with this label, or this hardware, such as 'hostleased.io/gpus>=8'
    #[arg(short = 'l', long, value_name = "KEY=VALUE", group = "hosts", value_delimiter = ',', value_parser = requirement)]
    pub selector: Vec<(String, String)>,
    /// This very host
    #[arg(long, group = "hosts", conflicts_with_all = ["selector", "count"])]
    pub host: Option<String>,
    /// Make a group, NAME-1 to NAME-N, which gets all its hosts together
    #[arg(long, value_name = "N", allow_hyphen_values = true, value_parser = count)]
    pub count: Option<usize>,
    /// What to install, such as an image in the site's catalogue. Without it, the host is only powered on
    #[arg(long)]
    pub template: Option<String>,
    /// The URL of an installer's ISO to boot, or else the same as --template
    #[arg(long)]
    pub image: Option<String>,
    /// Let in the public keys in this file. It may be given again
    #[arg(long, value_name = "FILE")]
    pub ssh_key: Vec<PathBuf>,
    /// A parameter for the template, as text. It may be given again
    // Checked later, since clap's errors repeat the value, which may be a secret.
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// End the lease after this long, such as 14d or 12h
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true, value_parser = when::duration)]
    pub length: Option<Duration>,
    /// The namespace to make it in
    #[arg(short, long, value_parser = names::namespace)]
    pub namespace: Option<String>,
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_GROUP_SIZE).contains(count));
    count.ok_or_else(|| format!("expected a whole number from 1 to {MAX_GROUP_SIZE}, such as 8"))
}

/// `KEY>=8` is the same as `KEY=>=8`, which is how a manifest has it.
fn requirement(text: &str) -> Result<(String, String), String> {
    const GOOD: &str = "such as rack=r4, or 'hostleased.io/gpus>=8' in quotes";
    let (key, value) = text.split_once('=').ok_or_else(|| format!("expected KEY=VALUE, {GOOD}"))?;
    let (key, value) = match key.strip_suffix('>') {
        Some(key) => (key.trim(), format!(">={}", value.trim())),
        None => (key.trim(), value.strip_prefix('=').unwrap_or(value).trim().to_owned()),
    };
    let is_hardware = key.starts_with("hostleased.io/");
    if key.is_empty() || key.ends_with(['!', '<']) || value.is_empty() || value.starts_with(">=") && !is_hardware {
        return Err(format!("a lease can ask for an exact value, or for a least amount of hardware, {GOOD}"));
    }
    plan::check_selector(&[(key.into(), value.clone())].into()).map(|()| (key.into(), value))
}

impl Order {
    /// One for each lease, yet to be placed in a namespace if none was given.
    pub fn manifests(&self, kind: Kind, config: &Config, now: Timestamp) -> Result<Vec<Value>, String> {
        let (namespace, name) = match (self.name.split_once('/'), self.namespace.as_deref()) {
            (Some((first, _)), Some(second)) if first != second => {
                return Err("NAME and -n differ in the namespace".into());
            }
            (Some((namespace, name)), _) => (Some(namespace), name),
            (None, namespace) => (namespace, &*self.name),
        };
        if !schema::is_name(name) || self.count.is_some() && !schema::is_label_value(name) {
            return Err("NAME must be up to 63 lower-case letters, digits and -, such as web".into());
        }
        let mut shared =
            json!({"apiVersion": format!("{API_GROUP}/{API_VERSION}"), "kind": kind, "spec": self.spec(kind, config)?});
        if let Some(namespace) = namespace {
            shared["metadata"]["namespace"] = json!(namespace);
        }
        if let Some(deadline) = self.length.map(|length| when::after(now, length)) {
            when::check_max(deadline, &config.policy.expiry, now).map_err(|problem| format!("--for: {problem}"))?;
            shared["metadata"]["annotations"][EXPIRES_ANNOTATION] = json!(deadline);
        }
        let names = match self.count {
            None => vec![name.to_owned()],
            Some(count) => {
                shared["metadata"]["labels"][GROUP_LABEL] = json!(name);
                shared["metadata"]["annotations"][GROUP_SIZE_ANNOTATION] = json!(count.to_string());
                (1..=count).map(|number| format!("{name}-{number}")).collect()
            }
        };
        let named = |name: String| {
            let mut manifest = shared.clone();
            manifest["metadata"]["name"] = json!(name);
            manifest
        };
        Ok(names.into_iter().map(named).collect())
    }

    fn spec(&self, kind: Kind, config: &Config) -> Result<Value, String> {
        let entry = self.host.as_ref().and_then(|id| config.hosts.get(id));
        let host_type = self.host_type.as_deref().or(entry.and_then(|host| host.host_type.as_deref()));
        if [&self.host_type, &self.host].into_iter().flatten().any(|given| given.trim().is_empty()) {
            return Err("--type and --host cannot be empty; --type '*' takes a host of any type".into());
        }
        let mut spec = json!({"hostType": host_type.unwrap_or(ANY_TYPE), "templateID": self.template()?});
        match kind {
            Kind::HostLease => spec["poweredOn"] = json!(true),
            Kind::BareMetalInstance => spec["runStrategy"] = json!("Always"),
        }
        if let Some(host) = &self.host {
            (spec["externalHostID"], spec["hostClass"]) = (json!(host), json!(config.policy.host_class));
        }
        let mut selector = BTreeMap::new();
        for (key, value) in &self.selector {
            if selector.insert(key, value).is_some_and(|other| other != value) {
                return Err(format!("-l: {} is given twice, and no host has both values", sanitize(key)));
            }
        }
        if !selector.is_empty() {
            spec["selector"]["hostSelector"] = json!(selector);
        }
        let parameters = self.parameters()?;
        if !parameters.is_empty() {
            spec["templateParameters"] = json!(Value::Object(parameters).to_string());
        }
        Ok(spec)
    }

    fn image_url(&self) -> Option<&str> {
        self.image.as_deref().filter(|image| Url::parse(image).is_ok_and(|url| url.has_host()))
    }

    pub fn template(&self) -> Result<&str, String> {
        let template = match (self.template.as_deref(), self.image.as_deref(), self.image_url()) {
            (Some(_), Some(_), None) => {
                return Err("beside --template, --image must be a URL, such as https://example.com/rhel9.iso".into());
            }
            (Some(template), ..) | (None, Some(template), None) => template,
            (None, Some(_), Some(_)) => ISO_TEMPLATE,
            (None, None, _) => NO_TEMPLATE,
        };
        let is_good = template.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && template.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        is_good
            .then_some(template)
            .ok_or_else(|| "a template's name has letters, digits, . and _, such as debian12".into())
    }

    fn parameters(&self) -> Result<Map<String, Value>, String> {
        let mut parameters = Map::new();
        if let Some(url) = self.image_url() {
            parameters.insert("imageURL".into(), json!(url));
        }
        if !self.ssh_key.is_empty() {
            let files = self.ssh_key.iter().map(|path| keys::read(path)).collect::<Result<Vec<_>, _>>()?;
            parameters.insert("sshPublicKeys".into(), json!(files.concat()));
        }
        for pair in &self.set {
            let pair = pair.split_once('=').map(|(key, value)| (key.trim(), value)).filter(|(key, _)| !key.is_empty());
            let (key, value) = pair.ok_or("--set: expected KEY=VALUE, such as hostname=web-1")?;
            if key.starts_with("sshPublicKey") && keys::is_private(value) {
                return Err(
                    "--set: this is a private key, which must stay with you; give --ssh-key its .pub file".into()
                );
            }
            if parameters.insert(key.into(), json!(value)).is_some() {
                return Err(format!("--set: the parameter {} is given twice", sanitize(key)));
            }
        }
        Ok(parameters)
    }
}

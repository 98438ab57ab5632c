//! How servers are reached: the files that settings name, the trust in a certificate, and a BMC's credentials.

use std::{
    collections::HashMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use super::{BmcAccess, ConfigError, Secret, Trust, section::Section, text, values};

pub const BMC_KEYS: &[&str] = &[
    "username",
    "password_file",
    "previous_password_file",
    "ca_file",
    "insecure",
    "auth",
    "request_timeout",
    "events",
    "lockout_window",
];
const MAX_CA_FILE_MIB: u64 = 4;

type Roots = Arc<[CertificateDer<'static>]>;

/// Reads each secret and CA file once, however many hosts name it.
#[derive(Default)]
pub struct Files {
    /// Where relative paths start.
    folder: PathBuf,
    /// Where systemd puts what `LoadCredential` names.
    credentials: Option<PathBuf>,
    /// When false, secrets and CA files come back empty.
    readable: bool,
    secrets: HashMap<String, Secret>,
    roots: HashMap<String, Roots>,
}

impl Files {
    pub fn new(folder: PathBuf, credentials: Option<PathBuf>, readable: bool) -> Self {
        Self { folder, credentials, readable, ..Self::default() }
    }

    pub fn path(&self, written: &str) -> Result<PathBuf, String> {
        if written.starts_with("~/") || written.starts_with('$') {
            return Err("~ and variables are not expanded; write the path in full, or from the config file".into());
        }
        Ok(self.folder.join(values::text(written)?))
    }

    /// As `path`, but a systemd credential of that name comes first.
    pub fn private_path(&self, written: &str) -> Result<PathBuf, String> {
        let credential = self.credentials.as_ref().map(|folder| folder.join(written)).filter(|path| path.exists());
        credential.map_or_else(|| self.path(written), Ok)
    }

    pub fn secret(&mut self, written: &str) -> Result<Secret, String> {
        if let Some(secret) = self.secrets.get(written) {
            return Ok(secret.clone());
        }
        let path = self.private_path(written)?;
        let read = if self.readable { Secret::read(&path) } else { Ok(Secret::new(&path, "")) };
        let secret = read.map_err(|error| {
            if Path::new(written).is_absolute() || path.exists() {
                return unreadable(&path, &error);
            }
            // What was written may be the secret itself.
            format!("cannot find that file in {}; create it, with the secret as its only line", self.folder.display())
        })?;
        self.secrets.insert(written.into(), secret.clone());
        Ok(secret)
    }

    fn roots(&mut self, written: &str) -> Result<Roots, String> {
        if let Some(roots) = self.roots.get(written) {
            return Ok(roots.clone());
        }
        let path = self.private_path(written)?;
        let read = if self.readable { read_roots(&path) } else { Ok(Roots::default()) };
        let roots = read.map_err(|error| unreadable(&path, &error))?;
        self.roots.insert(written.into(), roots.clone());
        Ok(roots)
    }
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    let remedy = match error.kind() {
        io::ErrorKind::NotFound => "; create it or correct the path",
        io::ErrorKind::PermissionDenied => "; run as the daemon's user, or let this user read it",
        _ => "",
    };
    format!("cannot read {}: {error}{remedy}", path.display())
}

fn read_roots(path: &Path) -> io::Result<Roots> {
    let bytes = text::read_bytes(path, MAX_CA_FILE_MIB)?;
    let certificates = match text::decode(&bytes) {
        Ok(pem) => CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<_, _>>().unwrap_or_default(),
        // Windows exports a certificate as DER.
        Err(_) => vec![CertificateDer::from(bytes)],
    };
    match RootCertStore::empty().add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err(io::Error::other("it holds no usable certificate; save the CA's certificate in it as PEM")),
        _ => Ok(certificates.into()),
    }
}

/// A table's own trust setting replaces the inherited one, whatever kind that is.
pub fn trust(section: &Section, files: &mut Files, inherited: &Trust) -> Result<Trust, ConfigError> {
    let insecure = section.get("insecure", values::flag)?;
    let choices = [
        ("ca_file", section.get("ca_file", |path| files.roots(path))?.map(Trust::Roots)),
        ("fingerprint", section.get("fingerprint", values::fingerprint)?.map(Trust::Pinned)),
        ("insecure", (insecure == Some(true)).then_some(Trust::Insecure)),
    ];
    let mut chosen = choices.into_iter().filter_map(|(key, trust)| Some((key, trust?)));
    match (chosen.next(), chosen.next()) {
        (Some((first, _)), Some((second, _))) => {
            Err(section.error(second, format_args!("cannot be set together with {first}; keep one of them")))
        }
        (Some((_, trust)), None) => Ok(trust),
        (None, _) if insecure == Some(false) && *inherited == Trust::Insecure => Ok(Trust::SystemRoots),
        (None, _) => Ok(inherited.clone()),
    }
}

/// Whether a table says for itself how a certificate is judged.
pub fn sets_trust(section: &Section) -> bool {
    section.has("ca_file") || section.has("fingerprint") || section.get("insecure", values::flag) == Ok(Some(true))
}

/// The settings of `[bmc]` or of one host, over the inherited ones.
pub fn bmc(section: &Section, files: &mut Files, inherited: &Arc<BmcAccess>) -> Result<Arc<BmcAccess>, ConfigError> {
    if !section.has("fingerprint") && !BMC_KEYS.iter().any(|key| section.has(key)) {
        return Ok(inherited.clone());
    }
    Ok(Arc::new(BmcAccess {
        username: section.get("username", values::text)?.or_else(|| inherited.username.clone()),
        password: section.get("password_file", |path| files.secret(path))?.or_else(|| inherited.password.clone()),
        previous_password: section
            .get("previous_password_file", |path| files.secret(path))?
            .or_else(|| inherited.previous_password.clone()),
        trust: trust(section, files, &inherited.trust)?,
        auth: section.get("auth", values::auth)?.unwrap_or(inherited.auth),
        request_timeout: section.get("request_timeout", values::duration)?.unwrap_or(inherited.request_timeout),
        events: section.get("events", values::flag)?.unwrap_or(inherited.events),
    }))
}

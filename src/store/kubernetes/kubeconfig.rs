//! Reads a kubeconfig as kubectl does, but for proxies in the environment, which are meant for AAP.

use std::{fs, path::Path};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Uri};
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use secrecy::ExposeSecret;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    store::{StoreError, StoreResult},
    text::{cause_chain, sanitize},
};

/// From `path`, else `$KUBECONFIG`, else the pod's service account.
pub async fn settings(path: Option<&Path>) -> StoreResult<kube::Config> {
    let path = path.map(Path::to_owned);
    off_thread(move || read(path.as_deref())).await
}

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> StoreResult<T> + Send + 'static) -> StoreResult<T> {
    let failed =
        |_| StoreError::Refused("cannot use the kubeconfig; check it, and any token that its plugin prints".into());
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}

fn read(path: Option<&Path>) -> StoreResult<kube::Config> {
    let source = path.map_or_else(|| "$KUBECONFIG".into(), |path| path.display().to_string());
    let unusable = |cause: String| StoreError::Refused(format!("cannot use the kubeconfig {source}: {cause}"));
    let file = path.map_or_else(Kubeconfig::from_env, |path| Kubeconfig::read_from(path).map(Some));
    let file = file.map_err(|error| match error {
        // The parser quotes neighbouring lines, which hold the credentials.
        KubeconfigError::Parse(_) => {
            "it is not YAML in the form of a kubeconfig; `kubectl config view --minify --flatten` prints one that is"
                .into()
        }
        other => format!("{}; check kubernetes.kubeconfig", cause_chain(&other)),
    });
    let mut settings = match file.map_err(unusable)? {
        Some(file) => of_current_context(&file).map_err(unusable)?,
        None => kube::Config::incluster().map_err(|error| {
            StoreError::Refused(format!(
                "no way to reach Kubernetes: set kubernetes.kubeconfig or $KUBECONFIG, or run in a pod ({})",
                cause_chain(&error)
            ))
        })?,
    };
    read_token_file(&mut settings.auth_info).map_err(unusable)?;
    check_token(&mut settings.auth_info).map_err(unusable)?;
    // A repeated write could land after the decision behind it is out of date.
    settings.default_retry = false;
    Ok(settings)
}

/// kube's own loader cannot be kept from the proxy variables, and fails on values of them that kubectl takes.
fn of_current_context(file: &Kubeconfig) -> Result<kube::Config, String> {
    let context = file.contexts.iter().find(|named| Some(&named.name) == file.current_context.as_ref());
    let context = context.and_then(|named| named.context.as_ref());
    let context = context.ok_or("it has no current context; choose one with `kubectl config use-context`")?;
    let cluster = file.clusters.iter().find(|named| named.name == context.cluster);
    let cluster: Cluster = tidied(cluster.and_then(|named| named.cluster.as_ref()));
    let user = file.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());

    let authorities = authorities(&cluster)?;
    let mut user: AuthInfo = tidied(user.and_then(|named| named.auth_info.as_ref()));
    if let Some(plugin) = user.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some((&cluster).try_into().map_err(|error| cause_chain(&error))?);
    }
    let insecure = cluster.insecure_skip_tls_verify.unwrap_or(false);
    let has_tls = insecure
        || authorities.is_some()
        || user.client_certificate.is_some()
        || user.client_certificate_data.is_some();
    let server =
        cluster.server.ok_or("its current context names no server; set one with `kubectl config set-cluster`")?;
    let scheme = if has_tls { "https" } else { "http" };
    let server = if server.contains("://") { server } else { format!("{scheme}://{server}") };

    let mut settings =
        kube::Config::new(server.parse().map_err(|_| "its server is not a URL; write it as https://HOST:PORT")?);
    settings.proxy_url = cluster.proxy_url.as_deref().map(proxy).transpose()?;
    (settings.root_cert, settings.accept_invalid_certs) = (authorities, insecure);
    (settings.tls_server_name, settings.auth_info) = (cluster.tls_server_name, user);
    Ok(settings)
}

/// To kubectl, an empty field is an absent one, and base64 may be broken into lines.
fn tidied<T: Default + Serialize + DeserializeOwned>(entry: Option<&T>) -> T {
    let Value::Object(mut fields) = json!(entry) else { return T::default() };
    // kube has turned an empty path into that of the kubeconfig's folder.
    let is_path =
        |name: &str| ["certificate-authority", "client-certificate", "client-key", "tokenFile"].contains(&name);
    fields.retain(|name, value| {
        !value.as_str().is_some_and(|text| text.is_empty() || is_path(name) && text.ends_with('/'))
    });
    for (_, value) in fields.iter_mut().filter(|(name, _)| name.ends_with("-data")) {
        *value = json!(value.as_str().map(|text| text.split_whitespace().collect::<String>()));
    }
    serde_json::from_value(fields.into()).expect("only optional fields were removed")
}

fn authorities(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, String> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data).unwrap_or_default(),
        (None, Some(file)) => fs::read(file).map_err(|error| unreadable("certificate-authority", file, &error))?,
        (None, None) => return Ok(None),
    };
    let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().map(|der| der.to_vec()).collect();
    if certificates.is_empty() {
        return Err(format!("its certificate-authority holds no certificate in PEM; {AUTHORITY_REMEDY}"));
    }
    Ok(Some(certificates))
}

pub const AUTHORITY_REMEDY: &str = "set the kubeconfig's certificate-authority to the authority that issued the API \
    server's certificate, as the ConfigMap kube-root-ca.crt has it";

/// Its words never repeat the URL, which may hold a password.
fn proxy(url: &str) -> Result<Uri, String> {
    let proxy: Uri = url.parse().unwrap_or_default();
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") if url.contains('@') => {
            Err("its proxy-url logs in to a SOCKS proxy, which is not supported; use an HTTP proxy, or none that asks"
                .into())
        }
        Some("http" | "https" | "socks5" | "socks5h") => Ok(proxy),
        _ => Err("its proxy-url must be a URL that starts with http://, https:// or socks5://".into()),
    }
}

/// kubectl drops the file's line end, and prefers the file to a token beside it. kube does neither.
fn read_token_file(user: &mut AuthInfo) -> Result<(), String> {
    let Some(file) = user.token_file.take() else { return Ok(()) };
    match fs::read_to_string(&file) {
        Ok(token) if !token.trim().is_empty() => user.token = Some(token.trim().into()),
        _ if user.token.is_some() => {}
        Ok(_) => return Err(format!("its tokenFile {} is empty; put the token in it", sanitize(&file))),
        Err(error) => return Err(unreadable("tokenFile", &file, &error)),
    }
    Ok(())
}

/// kube panics on a token that cannot be a header's value.
fn check_token(user: &mut AuthInfo) -> Result<(), String> {
    user.token = user.token.take().map(|token| token.expose_secret().trim().into());
    let of_provider = user
        .auth_provider
        .iter()
        .flat_map(|provider| ["id-token", "access-token"].map(|name| provider.config.get(name)));
    let mut tokens =
        of_provider.flatten().map(String::as_str).chain(user.token.iter().map(|token| token.expose_secret()));
    if tokens.any(|token| HeaderValue::from_str(token).is_err()) {
        return Err("its token has a line break or a control character in it; put the token on one line".into());
    }
    Ok(())
}

fn unreadable(field: &str, file: &str, error: &std::io::Error) -> String {
    format!("cannot read its {field} {}: {error}; put the file where this user may read it", sanitize(file))
}

//! A client that follows its kubeconfig, so that renewed credentials need no restart.

use std::{fs, path::PathBuf, time::Duration};

use jiff::Timestamp;
use kube::client::AuthError;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::kubeconfig;
use crate::{
    store::{StoreError, StoreResult},
    text::{cause_chain, sanitize},
};

const REREAD_INTERVAL: Duration = Duration::from_secs(2);
/// A plugin's client certificate is renewed this long before it expires.
const RENEWAL_MARGIN: Duration = Duration::from_mins(1);

pub struct RenewingClient {
    kubeconfig: Option<PathBuf>,
    server: http::Uri,
    state: Mutex<State>,
}

struct State {
    client: kube::Client,
    /// What `client` was made from. Null once the server has rejected it.
    inputs: Value,
    read_at: Instant,
    last_error: Option<StoreError>,
}

impl RenewingClient {
    pub async fn new(kubeconfig: Option<PathBuf>) -> StoreResult<Self> {
        let settings = kubeconfig::settings(kubeconfig.as_deref()).await?;
        let (server, inputs) = (settings.cluster_url.clone(), inputs(&settings));
        let state = State { client: build(settings).await?, inputs, read_at: Instant::now(), last_error: None };
        Ok(Self { kubeconfig, server, state: Mutex::new(state) })
    }

    /// While the kubeconfig is unusable, as in the middle of its replacement, the last good one serves.
    pub async fn get(&self) -> kube::Client {
        let is_due = {
            let mut state = self.state.lock();
            let is_due = state.read_at.elapsed() >= REREAD_INTERVAL;
            state.read_at = if is_due { Instant::now() } else { state.read_at };
            is_due
        };
        if is_due {
            let error = self.renew().await.err();
            let earlier = std::mem::replace(&mut self.state.lock().last_error, error.clone());
            if let Some(error) = error.filter(|error| Some(error) != earlier.as_ref()) {
                tracing::warn!(%error, "keeping the earlier kubeconfig");
            }
        }
        self.state.lock().client.clone()
    }

    /// A plugin may have other credentials to give, though no file has changed.
    pub fn note_rejection(&self) {
        self.state.lock().inputs = Value::Null;
    }

    async fn renew(&self) -> StoreResult<()> {
        let settings = kubeconfig::settings(self.kubeconfig.as_deref()).await?;
        // What we know of the leases may not hold for another cluster.
        if settings.cluster_url != self.server {
            return Err(StoreError::Refused("the kubeconfig now names another server: restart to use it".into()));
        }
        let inputs = inputs(&settings);
        let expires = self.state.lock().client.valid_until().is_some_and(|end| end < Timestamp::now() + RENEWAL_MARGIN);
        if expires || inputs != self.state.lock().inputs {
            let client = build(settings).await?;
            let mut state = self.state.lock();
            (state.client, state.inputs) = (client, inputs);
        }
        Ok(())
    }
}

/// All that a new client would take from `settings` and the files that they name.
fn inputs(settings: &kube::Config) -> Value {
    let kube::Config { auth_info: user, root_cert, accept_invalid_certs, tls_server_name, proxy_url, .. } = settings;
    let files = [&user.client_certificate, &user.client_key].map(|file| fs::read_to_string(file.as_ref()?).ok());
    json!([user, files, root_cert, accept_invalid_certs, tls_server_name, proxy_url.as_ref().map(ToString::to_string)])
}

/// It may run a plugin.
async fn build(settings: kube::Config) -> StoreResult<kube::Client> {
    let plugin = json!(settings.auth_info.exec);
    let explain = move |error| match error {
        kube::Error::Auth(AuthError::AuthExecStart(cause)) => StoreError::Refused(sanitize(&format!(
            "cannot run the kubeconfig's plugin {}: {cause}. {}",
            plugin["command"],
            plugin["installHint"].as_str().unwrap_or("Install it, or give its full path."),
        ))),
        other => unusable_credentials(&other),
    };
    kubeconfig::off_thread(|| kube::Client::try_from(settings).map_err(explain)).await
}

pub fn unusable_credentials(error: &kube::Error) -> StoreError {
    let cause = match error {
        // These would repeat what the plugin printed, which may be a token.
        kube::Error::Auth(AuthError::AuthExecRun { out, .. }) => format!("its plugin failed with {}", out.status),
        kube::Error::Auth(AuthError::AuthExecParse(_)) => "its plugin printed no ExecCredential".into(),
        other => cause_chain(other),
    };
    StoreError::Refused(format!(
        "the kubeconfig is unusable: {cause}; mend its user, or make one with a token as docs/kubernetes.md shows"
    ))
}

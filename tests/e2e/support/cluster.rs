//! A real etcd and kube-apiserver on loopback.

use std::{
    collections::HashMap,
    fs::{self, File},
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU32, Ordering},
    },
    thread::{self, ThreadId},
    time::Duration,
};

pub use reqwest::Method;
use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::Instant};

use super::{process::Process, tools};

/// The start of every path to a lease.
pub const GROUP: &str = "/apis/osac.openshift.io/v1alpha1";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
/// Long, because it only runs out when a test fails, and the machine may be busy.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Asks until `probe` has an answer.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = probe().await {
            return answer;
        }
        assert!(may_ask_again(began).await, "gave up waiting for {what}");
    }
}

/// Pauses for longer as a wait goes on, so that waiting tests do not slow down what they wait for.
pub async fn may_ask_again(began: Instant) -> bool {
    tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_millis(400))).await;
    began.elapsed() < PATIENCE
}

/// A loopback address that was free a moment ago. Its port lies below those that the kernel hands out, one of which
/// might be taken before the caller's server binds it.
pub fn free_address() -> SocketAddr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..20_000).into());
    let ports = std::iter::repeat_with(|| 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16);
    let listener = ports.take(20_000).find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok());
    listener.expect("a free port").local_addr().unwrap()
}

/// The servers end when this is dropped, or when this process ends in any way.
pub struct Cluster {
    pub url: String,
    pub admin_token: String,
    folder: PathBuf,
    clients: Mutex<HashMap<ThreadId, reqwest::Client>>,
    etcd: Process,
    api_server: Process,
}

/// One test's share of a cluster.
pub struct Namespaces {
    pub leases: String,
    /// For `kubernetes.home_namespace`.
    pub home: String,
    /// Has only what config/rbac.yaml grants the daemon.
    pub kubeconfig: PathBuf,
}

impl Cluster {
    /// This process's one cluster, with the shipped CRDs, RBAC and admission policy.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Cluster> = OnceCell::const_new();
        let start = async {
            // Tests need no durability, and have more memory than CPU.
            let cluster = Self::start_with(&[("ETCD_UNSAFE_NO_FSYNC", "true"), ("GOGC", "400")]).await;
            cluster.install_crds().await;
            cluster.install(&["config/rbac.yaml", "config/admission.yaml"]).await;
            cluster
        };
        SHARED.get_or_init(|| start).await
    }

    /// A cluster of the caller's own, with nothing installed.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    async fn start_with(environment: &[(&str, &str)]) -> Self {
        let mut log = String::new();
        // Another process may take a port between our choosing it and the server's binding it.
        for _ in 0..3 {
            let mut cluster = Self::spawn(environment);
            if cluster.comes_up().await {
                return cluster;
            }
            log = fs::read_to_string(cluster.folder.join("log")).unwrap_or_default();
        }
        panic!("etcd or kube-apiserver exited:\n{log}");
    }

    async fn comes_up(&mut self) -> bool {
        eventually("the API server to start", async || {
            let exited = self.etcd.exit_status().or(self.api_server.exit_status()).is_some();
            let reply = self
                .client()
                .get(format!("{}/readyz", self.url))
                .bearer_auth(&self.admin_token)
                .timeout(PATIENCE)
                .send()
                .await;
            if exited { Some(false) } else { reply.is_ok_and(|reply| reply.status().is_success()).then_some(true) }
        })
        .await
    }

    fn spawn(environment: &[(&str, &str)]) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let (etcd_program, api_server_program) = (tools::find("etcd"), tools::find("kube-apiserver"));
        let folder = tempfile::Builder::new().prefix("hostleased-cluster-").tempdir().unwrap().keep();
        let admin_token = uuid::Uuid::new_v4().to_string();
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let signing = rcgen::KeyPair::generate().unwrap();
        for (name, text) in [
            ("tokens.csv", format!("{admin_token},admin,admin,system:masters\n")),
            ("serving.crt", serving.cert.pem()),
            ("serving.key", serving.signing_key.serialize_pem()),
            ("signing.key", signing.serialize_pem()),
            ("signing.pub", signing.public_key_pem()),
        ] {
            fs::write(folder.join(name), text).unwrap();
        }
        let log = File::create(folder.join("log")).unwrap();
        let command = |program: &Path, arguments: String| {
            let mut command = Command::new(program);
            command
                .args(arguments.split_whitespace())
                .current_dir(&folder)
                .env_clear()
                .envs(environment.iter().copied());
            command.stdout(log.try_clone().unwrap()).stderr(log.try_clone().unwrap());
            command
        };
        let [client, peer, secure] = [(); 3].map(|()| free_address());
        let mut etcd_command = command(
            &etcd_program,
            format!(
                "--data-dir=etcd --listen-client-urls=http://{client} --advertise-client-urls=http://{client} --listen-peer-urls=http://{peer}"
            ),
        );
        let mut api_server_command = command(
            &api_server_program,
            format!(
                "--etcd-servers=http://{client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={}
                 --tls-cert-file=serving.crt --tls-private-key-file=serving.key
                 --authorization-mode=RBAC --token-auth-file=tokens.csv --service-account-issuer=https://{secure}
                 --service-account-key-file=signing.pub --service-account-signing-key-file=signing.key
                 --service-cluster-ip-range=192.0.2.0/24 --endpoint-reconciler-type=none",
                secure.port()
            ),
        );
        let [etcd, api_server] =
            [&mut etcd_command, &mut api_server_command].map(|command| Process::spawn(command, Some(&folder)));
        Self { url: format!("https://{secure}"), admin_token, folder, clients: Mutex::default(), etcd, api_server }
    }

    /// Those of etcd and of the API server.
    pub fn pids(&self) -> [u32; 2] {
        [self.etcd.id(), self.api_server.id()]
    }

    /// The API server's certificate, in PEM.
    pub fn certificate(&self) -> PathBuf {
        self.folder.join("serving.crt")
    }

    /// One for each thread, since a connection ends with the runtime of the test that opened it.
    pub fn client(&self) -> reqwest::Client {
        let build = || {
            let certificate = reqwest::Certificate::from_pem(&fs::read(self.certificate()).unwrap()).unwrap();
            reqwest::Client::builder().tls_certs_only([certificate]).no_proxy().build().unwrap()
        };
        self.clients.lock().unwrap().entry(thread::current().id()).or_insert_with(build).clone()
    }

    /// Applies files of this repository.
    pub async fn install(&self, files: &[&str]) {
        for file in files {
            self.kubectl(&["apply", "-f", tools::repository(file).to_str().unwrap()]).await;
        }
    }

    pub async fn install_crds(&self) {
        self.install(&["config/crd-hostlease.yaml", "config/crd-baremetalinstance.yaml"]).await;
        for plural in ["hostleases", "baremetalinstances"] {
            eventually(plural, async || {
                self.try_call(Method::GET, &format!("{GROUP}/{plural}"), &Value::Null).await.ok()
            })
            .await;
        }
    }

    /// Runs kubectl as the administrator, and returns its output. It must succeed.
    pub async fn kubectl(&self, arguments: &[&str]) -> String {
        let mut kubectl = tokio::process::Command::new(tools::find("kubectl"));
        kubectl.env_clear().env("HOME", &self.folder).env("KUBECONFIG", self.admin_kubeconfig());
        let output = kubectl.args(arguments).output().await.unwrap();
        assert!(output.status.success(), "kubectl {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs the first `sh` block after `heading` in a page of docs/, as the administrator. It must succeed.
    pub async fn follow_manual(&self, page: &str, heading: &str, variables: &[(&str, &str)], folder: &Path) {
        let text = fs::read_to_string(tools::repository("docs").join(page)).unwrap();
        let block = text
            .split_once(&format!("# {heading}\n"))
            .and_then(|(_, rest)| rest.split_once("```sh\n")?.1.split_once("```"));
        let mut shell = tokio::process::Command::new("/bin/sh");
        shell.args(["-ec", block.expect(heading).0]).current_dir(folder).env_clear().envs(variables.iter().copied());
        shell.env("PATH", tools::search_path()).env("HOME", &self.folder).env("KUBECONFIG", self.admin_kubeconfig());
        let output = shell.output().await.unwrap();
        assert!(output.status.success(), "{page}, {heading}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// A call as the administrator, which must succeed. `PATCH` takes a merge patch, and null is no body.
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Value {
        self.try_call(method.clone(), path, body).await.unwrap_or_else(|status| panic!("{method} {path}: {status}"))
    }

    pub async fn try_call(&self, method: Method, path: &str, body: &Value) -> Result<Value, Value> {
        self.call_as(&self.admin_token, method, path, body).await
    }

    /// The error is the server's `Status`.
    pub async fn call_as(&self, token: &str, method: Method, path: &str, body: &Value) -> Result<Value, Value> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = self.client().request(method, format!("{}{path}", self.url)).bearer_auth(token).timeout(PATIENCE);
        let request =
            if body.is_null() { request } else { request.header("Content-Type", content_type).body(body.to_string()) };
        let reply = request.send().await.unwrap();
        let (succeeded, text) = (reply.status().is_success(), reply.text().await.unwrap());
        let answer = serde_json::from_str(&text).unwrap_or(Value::String(text));
        if succeeded { Ok(answer) } else { Err(answer) }
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.kubeconfig(&self.url, &self.admin_token)
    }

    /// Writes a new kubeconfig. `server` is `self.url`, or that of a proxy on loopback.
    pub fn kubeconfig(&self, server: &str, token: &str) -> PathBuf {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": self.certificate()}}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        let file = self.folder.join(format!("kubeconfig-{}", uuid::Uuid::new_v4()));
        fs::write(&file, kubeconfig.to_string()).unwrap();
        file
    }

    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let granted = self.call(Method::POST, &path, &json!({"spec": {"expirationSeconds": 24 * 3600}})).await;
        granted["status"]["token"].as_str().unwrap().to_owned()
    }

    /// The token of the service account that config/rbac.yaml makes.
    pub async fn daemon_token(&self) -> String {
        self.token("hostleased", "hostleased").await
    }

    pub async fn new_namespace(&self) -> String {
        let name = format!("test-{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        self.call(Method::POST, "/api/v1/namespaces", &json!({"metadata": {"name": name}})).await;
        name
    }

    /// Fresh namespaces, with the shipped Role and its binding copied into the new home.
    pub async fn namespaces(&self) -> Namespaces {
        let (leases, home) = (self.new_namespace().await, self.new_namespace().await);
        for plural in ["roles", "rolebindings"] {
            let shipped = format!("{RBAC}/namespaces/hostleased/{plural}/hostleased");
            let mut copy = self.call(Method::GET, &shipped, &Value::Null).await;
            copy["metadata"] = json!({"name": "hostleased"});
            self.call(Method::POST, &format!("{RBAC}/namespaces/{home}/{plural}"), &copy).await;
        }
        let (token, records) = (self.daemon_token().await, format!("/api/v1/namespaces/{home}/configmaps"));
        eventually("the Role to take effect", async || {
            self.call_as(&token, Method::GET, &records, &Value::Null).await.ok()
        })
        .await;
        Namespaces { leases, home, kubeconfig: self.kubeconfig(&self.url, &token) }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.api_server.kill();
        self.etcd.kill();
        let _ = fs::remove_dir_all(&self.folder);
    }
}

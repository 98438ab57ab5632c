//! What kubectl accepts works, or is refused with a remedy.

use std::{fs, path::PathBuf, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use super::{
    Store, assert_refused, settings,
    support::cluster::{Cluster, eventually},
};
use crate::{
    lease::LeaseKey,
    store::{StoreResult, format::Scope, kubernetes::KubernetesStore},
};

struct Kubeconfig(TempDir);

impl Kubeconfig {
    fn new(cluster: Value, user: Value) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let file = Self(tempfile::tempdir().unwrap());
        file.replace(cluster, user);
        file
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn replace(&self, cluster: Value, user: Value) {
        let file = json!({
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        });
        fs::write(self.path("kubeconfig"), file.to_string()).unwrap();
    }

    async fn open(&self) -> StoreResult<Store> {
        Ok(Arc::new(KubernetesStore::open(&settings(&self.path("kubeconfig")), Scope::new("redfish", None)).await?))
    }
}

async fn read(store: &Store) -> StoreResult<()> {
    store.get(&LeaseKey::new("default", "none")).await.map(drop)
}

fn entry(cluster: &Cluster) -> Value {
    json!({"server": cluster.url, "certificate-authority": cluster.certificate()})
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn the_forms_that_kubectl_takes_work() {
    let cluster = Cluster::shared().await;
    let (user, mut lines) =
        (json!({"token": cluster.admin_token}), BASE64_STANDARD.encode(fs::read(cluster.certificate()).unwrap()));
    lines.insert(76, '\n');
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": user});
    let plugin = json!({"apiVersion": credential["apiVersion"], "command": "echo", "args": [credential.to_string()], "provideClusterInfo": true});
    for (entry, user) in [
        (
            json!({"server": cluster.url, "certificate-authority-data": lines, "certificate-authority": ""}),
            user.clone(),
        ),
        (json!({"server": cluster.url.replace("https://", ""), "insecure-skip-tls-verify": true}), user.clone()),
        (entry(cluster), json!({"token": cluster.admin_token, "username": "", "password": "", "client-key": ""})),
        (entry(cluster), json!({"token": cluster.admin_token, "tokenFile": "missing"})),
        (entry(cluster), json!({"token": format!("{}\n", cluster.admin_token)})),
        (entry(cluster), json!({"exec": plugin})),
    ] {
        let store = Kubeconfig::new(entry.clone(), user.clone()).open().await.unwrap();
        assert_eq!(read(&store).await, Ok(()), "{entry} {user}");
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_rotated_token_file_and_a_replaced_kubeconfig_need_no_restart() {
    let cluster = Cluster::shared().await;
    let file = Kubeconfig::new(entry(cluster), json!({"token": "unused", "tokenFile": "token"}));
    fs::write(file.path("token"), "expired\n").unwrap();
    let store = file.open().await.unwrap();
    assert_refused(read(&store).await, "rejected our credentials");
    fs::write(file.path("token"), format!("{}\r\n", cluster.admin_token)).unwrap();
    eventually("the new token", async || read(&store).await.ok()).await;
    file.replace(entry(cluster), json!({"token": "expired"}));
    assert_refused(Err::<(), _>(eventually("the new file", async || read(&store).await.err()).await), "rejected");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_kubeconfig_that_turns_bad_or_names_another_server_is_not_followed() {
    let cluster = Cluster::shared().await;
    let file = Kubeconfig::new(entry(cluster), json!({"token": cluster.admin_token}));
    let store = file.open().await.unwrap();
    for entry in [json!({}), json!({"server": "http://127.0.0.1:1"})] {
        file.replace(entry, json!({}));
        tokio::time::pause();
        tokio::time::advance(std::time::Duration::from_secs(3)).await;
        tokio::time::resume();
        assert_eq!(read(&store).await, Ok(()));
    }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver: run scripts/test"]
async fn a_proxy_url_is_used() {
    let (cluster, listener) = (Cluster::shared().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (mut entry, server) = (entry(cluster), cluster.url.replace("https://", ""));
    entry["proxy-url"] = json!(format!("http://{}", listener.local_addr().unwrap()));
    let store = Kubeconfig::new(entry, json!({"token": cluster.admin_token})).open().await.unwrap();
    let mut head = String::new();
    let tunnel = async {
        let mut client = BufReader::new(listener.accept().await.unwrap().0);
        while !head.ends_with("\r\n\r\n") {
            assert!(client.read_line(&mut head).await.unwrap() > 0);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        copy_bidirectional(&mut client, &mut TcpStream::connect(&server).await.unwrap()).await
    };
    tokio::select! {
        outcome = read(&store) => assert_eq!(outcome, Ok(())),
        ended = tunnel => panic!("{ended:?}"),
    }
    assert!(head.starts_with(&format!("CONNECT {server} ")), "{head}");
}

#[tokio::test]
async fn a_certificate_that_cannot_be_trusted_gets_its_remedy() {
    use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
    for (name, is_ca, words) in [
        ("127.0.0.1", IsCa::Ca(BasicConstraints::Unconstrained), "the server's own certificate"),
        ("api.example", IsCa::NoCa, "tls-server-name"),
    ] {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        params.is_ca = is_ca;
        let (certificate, listener) =
            (params.self_signed(&key).unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let (server, pem) = (listener.local_addr().unwrap(), BASE64_STANDARD.encode(certificate.pem()));
        let file = Kubeconfig::new(json!({"server": server, "certificate-authority-data": pem}), json!({}));
        let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap());
        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls.unwrap()));
        tokio::spawn(async move { acceptor.accept(listener.accept().await.unwrap().0).await.map(drop) });
        assert_refused(read(&file.open().await.unwrap()).await, words);
    }
}

#[tokio::test]
async fn a_bad_kubeconfig_gets_its_remedy_and_is_not_quoted() {
    let plugin = |script| json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}});
    let missing = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/nonexistent/login", "installHint": "Get it"});
    for (mut entry, user, words) in [
        (json!({"server": null}), json!({}), "kubectl config set-cluster"),
        (json!({"proxy-url": "ftp://me:hunter2@127.0.0.1"}), json!({}), "must be a URL that starts with http://"),
        (json!({"proxy-url": "socks5://me:hunter2@127.0.0.1"}), json!({}), "use an HTTP proxy"),
        (json!({"certificate-authority-data": "aHVudGVyMg=="}), json!({}), "kube-root-ca.crt"),
        (json!({}), json!({"tokenFile": "missing"}), "cannot read its tokenFile"),
        (json!({}), json!({"token": "hunter2\nhunter2"}), "put the token on one line"),
        (
            json!({}),
            json!({"exec": missing}),
            r#"plugin "/nonexistent/login": No such file or directory (os error 2). Get it"#,
        ),
        (json!({}), plugin("echo hunter2; exit 3"), "plugin failed with exit status: 3"),
        (json!({}), plugin("echo [hunter2"), "printed no ExecCredential"),
    ] {
        entry.as_object_mut().unwrap().entry("server").or_insert(json!("http://127.0.0.1:1"));
        let error = Kubeconfig::new(entry, user).open().await.err().unwrap().to_string();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
    let file = Kubeconfig::new(json!({}), json!({}));
    for (text, words) in [("users:\n- user: {token: hunter2\n  - [", "not YAML"), ("", "kubectl config use-context")] {
        fs::write(file.path("kubeconfig"), text).unwrap();
        let error = file.open().await.err().unwrap().to_string();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
    fs::remove_file(file.path("kubeconfig")).unwrap();
    assert_refused(file.open().await, file.path("kubeconfig").to_str().unwrap());
}

//! Tries the store.

use super::report::{ServiceReport, fine};
use crate::{
    cli::when,
    config::Config,
    store::{self, LeaseStore},
};

pub async fn check(config: &Config) -> Vec<ServiceReport> {
    let folder = config.state_dir.display();
    let (name, when_fine) = match &config.kubernetes {
        Some(cluster) => ("Kubernetes", format!("the {} CRD and every permission are in place", cluster.kind)),
        None if !config.state_dir.join(store::FILE_NAME).exists() => {
            ("embedded store", format!("not yet created in {folder}"))
        }
        None => ("embedded store", format!("readable in {folder}")),
    };
    let problems = match store::open(config).await {
        Ok(store) => problems(config, &*store).await,
        Err(error) => vec![error.to_string()],
    };
    if problems.is_empty() {
        return vec![fine(name, when_fine)];
    }
    problems.into_iter().map(|message| ServiceReport { name: name.into(), ok: false, problem: None, message }).collect()
}

async fn problems(config: &Config, store: &dyn LeaseStore) -> Vec<String> {
    let mut problems = store.problems().await;
    problems.extend(when::skew(store.server_time(), jiff::Timestamp::now()).map(|skew| {
        format!("{}, so a daemon here lets nothing expire: set the clock that is wrong", when::describe_skew(skew))
    }));
    if !problems.is_empty() || config.policy.expiry.delete_after.is_none() {
        return problems;
    }
    let explained = |problem| format!("expiry.delete_after cannot take effect: {problem}");
    store.deletion_problems().await.into_iter().map(explained).collect()
}

//! Tries AAP and its templates.

use futures::future::join;

use super::report::{ServiceReport, failed, fine};
use crate::{
    aap,
    config::{AapAccess, Config, JobPolicy},
    fault::Fault,
};

pub async fn check(config: &Config) -> Vec<ServiceReport> {
    let Some(access) = &config.aap else { return Vec::new() };
    check_aap(access, &config.policy.jobs).await.unwrap_or_else(|fault| vec![failed("AAP", &fault)])
}

/// Fails if AAP cannot be asked about templates at all.
async fn check_aap(access: &AapAccess, jobs: &JobPolicy) -> Result<Vec<ServiceReport>, Fault> {
    let client = aap::Client::new(access)?;
    let account = client.account().await?;
    let (provision, deprovision) =
        join(check_template(&client, &jobs.provision_template), check_template(&client, &jobs.deprovision_template))
            .await;
    let warning = match client.capacity_warning().await {
        Ok(None) => String::new(),
        Ok(Some(warning)) => format!(", with a warning: {warning}"),
        Err(fault) => format!(", with a warning: Its capacity cannot be read. {fault}"),
    };
    let accepted = fine("AAP", format!("{} accepts the token of {}{warning}", account.root, account.user));
    Ok(vec![accepted, provision, deprovision])
}

async fn check_template(client: &aap::Client, template: &str) -> ServiceReport {
    let name = format!("template {template}");
    match client.template_warnings(template).await {
        Ok(warnings) if warnings.is_empty() => fine(&name, "can be launched".into()),
        Ok(warnings) => fine(&name, format!("can be launched, with a warning: {}", warnings.join(" "))),
        Err(fault) => failed(&name, &fault),
    }
}

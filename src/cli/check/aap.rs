//! Tries AAP and its templates.

use futures::future::join;

use super::report::{ServiceReport, failed, fine};
use crate::{
    aap,
    config::{AapAccess, Config, JobPolicy},
    fault::Fault,
};

/// Also gives a warning about AAP's capacity, if there is one.
pub async fn check(config: &Config) -> (Vec<ServiceReport>, Option<String>) {
    let Some(access) = &config.aap else { return Default::default() };
    check_aap(access, &config.policy.jobs).await.unwrap_or_else(|fault| (vec![failed("AAP", &fault)], None))
}

/// Fails if AAP cannot be asked about templates at all.
async fn check_aap(access: &AapAccess, jobs: &JobPolicy) -> Result<(Vec<ServiceReport>, Option<String>), Fault> {
    let client = aap::Client::new(access)?;
    let account = client.account().await?;
    let (provision, deprovision) =
        join(check_template(&client, &jobs.provision_template), check_template(&client, &jobs.deprovision_template))
            .await;
    let warning = match client.capacity_warning().await {
        Ok(warning) => warning.map(str::to_owned),
        Err(fault) => Some(format!("AAP's capacity cannot be read. {fault}")),
    };
    let accepted = fine("AAP", format!("{} accepts the token of {}", account.root, account.user));
    Ok((vec![accepted, provision, deprovision], warning))
}

async fn check_template(client: &aap::Client, template: &str) -> ServiceReport {
    let name = format!("template {template}");
    match client.template_warnings(template).await {
        Ok(warnings) if warnings.is_empty() => fine(&name, "can be launched".into()),
        Ok(warnings) => fine(&name, format!("can be launched, with a warning: {}", warnings.join(" "))),
        Err(fault) => failed(&name, &fault),
    }
}

//! Launching and cancelling: the two requests that change something.

use http::StatusCode;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    TOKEN_VARIABLE,
    api::{Api, Root},
    jobs::{COLLECTIONS, JobRow},
    polling,
    reply::Reply,
    templates::launch_path,
};
use crate::{
    fault::{Delivery, Fault, Permit, Reason},
    job::{Launched, Template},
    text::sanitize,
};

pub async fn launch(api: &Api, template: Template, variables: Value, permit: Permit) -> Delivery<Launched> {
    let root = match api.root().await {
        Ok(root) => root,
        Err(fault) => return Delivery::Refused(fault),
    };
    let token = variables[TOKEN_VARIABLE].as_str().map(str::to_owned);
    let body = Value::from_iter([("extra_vars", variables)]);
    match api.post(&root, &launch_path(template), &body, permit).await {
        Delivery::Accepted(reply) => match launch_refusal(api, &reply) {
            Some(fault) => Delivery::Refused(fault),
            None => launched(api, &root, &reply, token).map_or_else(Delivery::Unknown, Delivery::Accepted),
        },
        Delivery::Refused(fault) => Delivery::Refused(fault),
        Delivery::Unknown(fault) => Delivery::Unknown(fault),
        Delivery::Unsent => Delivery::Unsent,
    }
}

fn launched(api: &Api, root: &Root, reply: &Reply, token: Option<String>) -> Result<Launched, Fault> {
    #[derive(Deserialize)]
    struct Acceptance {
        #[serde(default)]
        ignored_fields: Value,
    }
    let ignored = &reply.json::<Acceptance>()?.ignored_fields["extra_vars"];
    let variables_ignored = !ignored.is_null() && *ignored != json!({});
    let token = token.filter(|_| ignored.get(TOKEN_VARIABLE).is_none());
    Ok(Launched { job: reply.json::<JobRow>()?.report(api, root, token), variables_ignored })
}

/// `Some` only where the reply proves that no job was made.
fn launch_refusal(api: &Api, reply: &Reply) -> Option<Fault> {
    Some(match (reply.status.as_u16(), reply.api_error()) {
        (400, Some(causes)) => {
            let causes = sanitize(&api.transport.redact(&list_causes(&causes)));
            reply
                .fault_as(Reason::TemplateUnusable, format!("AAP refused the launch ({causes}). Correct the template."))
        }
        (403, Some(_)) => reply.fault_as(
            Reason::AapAuthFailed,
            "AAP forbids the launch. Use a token with write scope, whose user has the Execute role on the template.",
        ),
        (404, Some(_)) => {
            reply.fault_as(Reason::TemplateNotFound, "The AAP template was deleted before the launch. Create it again.")
        }
        (413, _) => reply.fault_as(
            Reason::InvalidSpec,
            "The lease is too large for the proxy in front of AAP. Shorten templateParameters, or raise that limit.",
        ),
        (401, Some(_)) | (429, _) => reply.fault(),
        (403, None) if reply.is_gateway_outage() => reply.fault(),
        _ => return None,
    })
}

/// A refusal is keyed by cause, each with a list of texts.
fn list_causes(causes: &Map<String, Value>) -> String {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let texts = |value: &Value| match value {
        Value::Array(values) => values.iter().map(text).collect::<Vec<_>>().join(", "),
        value => text(value),
    };
    causes.iter().map(|(cause, value)| format!("{cause}: {}", texts(value))).collect::<Vec<_>>().join("; ")
}

pub async fn cancel(api: &Api, id: u64, permit: Permit) -> Delivery {
    let root = match api.root().await {
        Ok(root) => root,
        Err(fault) => return Delivery::Refused(fault),
    };
    for collection in COLLECTIONS {
        let reply = match api.post(&root, &format!("{collection}/{id}/cancel/"), &json!({}), permit.clone()).await {
            Delivery::Accepted(reply) => reply,
            Delivery::Refused(fault) => return Delivery::Refused(fault),
            Delivery::Unknown(fault) => return Delivery::Unknown(fault),
            Delivery::Unsent => return Delivery::Unsent,
        };
        match reply.status {
            StatusCode::ACCEPTED => return Delivery::Accepted(()),
            StatusCode::NOT_FOUND => {}
            StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS => return Delivery::Refused(reply.fault()),
            status if status.is_client_error() => return judge_refusal(api, id, cancel_refusal(&reply)).await,
            _ => return Delivery::Unknown(reply.fault()),
        }
    }
    let message = "AAP lists the job but cannot find it to cancel it. Cancel it in AAP.";
    judge_refusal(api, id, Fault::new(Reason::AapUnreachable, message)).await
}

fn cancel_refusal(reply: &Reply) -> Fault {
    if !reply.api_says(StatusCode::FORBIDDEN) {
        return reply.fault();
    }
    let message =
        "AAP forbids our user to cancel the job. Cancel it in AAP, or give that user the template's Admin role.";
    reply.fault_as(Reason::AapAuthFailed, message)
}

/// AAP refuses to cancel a job that has ended just as it refuses one that is not ours, so only the status can tell.
async fn judge_refusal(api: &Api, id: u64, refusal: Fault) -> Delivery {
    match polling::has_ended(api, id).await {
        Ok(true) => Delivery::Accepted(()),
        Ok(false) => Delivery::Refused(refusal),
        Err(fault) => Delivery::Refused(fault),
    }
}

//! Whether AAP has any node that could start a job. Without one it accepts launches, and leaves them pending.

use serde::Deserialize;

use super::api::Api;
use crate::fault::Fault;

#[derive(Deserialize)]
struct Ping {
    instances: Vec<Instance>,
}

#[derive(Deserialize)]
struct Instance {
    /// A hybrid node, or one of an AAP too old to say, both controls and runs jobs.
    node_type: Option<String>,
    /// The total, not what is left of it. AAP sets it to 0 for a node that is lost or disabled.
    capacity: i64,
}

pub async fn warning(api: &Api) -> Result<Option<&'static str>, Fault> {
    let Ping { instances } = api.get("ping/", &[]).await?.json()?;
    // Jobs that run in containers need no execution node, so having none of a kind is no fault.
    let all_down_but = |kind: &str| {
        let mut nodes = instances.iter().filter(|node| node.node_type.as_deref() != Some(kind)).peekable();
        nodes.peek().is_some() && nodes.all(|node| node.capacity <= 0)
    };
    Ok(if all_down_but("execution") {
        Some("AAP has no capacity, so its jobs stay pending. Check its instances and their dispatchers.")
    } else if all_down_but("control") {
        Some("AAP has no capacity on its execution nodes, so jobs that need one stay pending. Check those nodes.")
    } else {
        None
    })
}

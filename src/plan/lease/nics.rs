//! Giving an instance the network addresses of its host.

use super::draft::Draft;
use crate::{
    lease::Kind,
    plan::{
        decision::{Input, Write},
        observations::CheckKey,
    },
};

/// The write that brings `status.hardware.nics` up to date, unless another controller has set it.
pub fn update(cx: &Input, draft: &mut Draft) -> Option<Write> {
    let status = cx.binding.host_status.as_ref().filter(|_| cx.lease.kind == Kind::BareMetalInstance)?;
    let macs = status.hardware.as_ref()?.macs.as_ref().filter(|macs| !macs.is_empty())?;
    let (shown, written) = (cx.previous().nics(), cx.seen.nics_written == Some(CheckKey::of(macs)));
    let digest = |macs: &[String]| format!("{:x}", CheckKey::of(macs.join(",")));
    if written && shown == *macs {
        draft.claim.nics = digest(macs);
    }
    let ours = shown.is_empty() || draft.claim.nics == digest(&shown);
    (ours && shown != *macs && !written && cx.seen.write_failures.is_none()).then(|| Write::Nics(macs.clone()))
}

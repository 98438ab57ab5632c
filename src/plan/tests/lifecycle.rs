//! Holds docs/lifecycle.md to the code: each row is reached, and shows the phase, flags and reason that the page gives.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    fixtures::*,
    rig::{Rig, ServerBehaviour, summary},
};
use crate::{
    config::{GuardPolicy, Quota},
    fault::Reason,
    host::{PowerState, Withdrawal},
    job::JobProgress,
    lease::{HostRecord, LOCKED_ANNOTATION},
    plan::{Admission, Observation, Write},
};

/// Brings a lease to the row. `rig` starts `Ready`.
fn reach(row: u32, rig: &mut Rig) {
    let (new_image, off, other) = (json!({"templateID": "bsd"}), json!({"poweredOn": false}), lease("z", json!({})));
    match row {
        1 => *rig = Rig::new(json!({"hostClass": "other"})),
        2 => _ = rig.edit(json!({"hostClass": "other"})),
        3 => _ = rig.pause(true),
        4 => {
            *rig = Rig::new(json!({}));
            rig.step();
            return;
        }
        5 => rig.hosts.clear(),
        6 => {
            rig.records.insert("h1".into(), record("h1", &other, None));
            rig.others.push(other);
        }
        7 => _ = rig.edit(json!({"externalHostID": "h2"})),
        8 => rig.lease.status.jobs.clear(),
        9 => rig.edit(new_image).store_refuses = |write| matches!(write, Write::PutRecord(_)),
        10 => rig.edit(new_image).template = None,
        11 => rig.edit(new_image).template = Some(Err(fault(Reason::AapUnreachable))),
        12 => rig.edit(new_image).template = Some(Err(fault(Reason::TemplateNotFound))),
        13 => _ = rig.edit(new_image),
        14 => rig.edit(new_image).on_launch = ServerBehaviour::LosesRequest,
        15 => _ = rig.edit(new_image).wait(60),
        16 => _ = rig.edit(new_image).wait(60).edit(json!({"templateID": "linux"})),
        17 => _ = rig.edit(new_image).wait(60).end_job(JobProgress::Failed),
        18 => _ = rig.edit(new_image).wait(60).end_job(JobProgress::Canceled),
        19..=21 | 24 => {
            rig.on_reset = ServerBehaviour::Ignores;
            match row {
                19 => rig.edit(off),
                20 => rig.edit(off).wait(1).edit(json!({"poweredOn": true})),
                21 => rig.edit(off).wait(600),
                _ => rig.request("restart"),
            };
        }
        22 => {}
        23 => {
            rig.bmc = |_| Some(Err(fault(Reason::BmcUnreachable)));
            rig.wait(60);
        }
        25 => _ = rig.delete(),
        26 => _ = rig.delete().wait(60).end_job(JobProgress::Failed),
        27 => _ = rig.delete().wait(60).end_job(JobProgress::Succeeded),
        28 => rig.edit(new_image).admission = Admission::Queued,
        29 => {
            rig.policy.guard = Some(GuardPolicy { max_disruptions: 1, window: std::time::Duration::from_mins(1) });
            rig.edit(off).admission = Admission::Held;
        }
        30 | 31 => {
            *rig = Rig::new(unplaced());
            rig.policy.allocate = true;
            rig.hosts.retain(|_, _| row == 30);
            rig.step();
            return;
        }
        32 => rig.edit(new_image).policy.jobs.max_launches_per_hour = 1,
        33 => _ = rig.records.insert("h1".into(), HostRecord { unreadable: true, ..record("h1", &other, None) }),
        34 => {
            for _ in 0..6 {
                rig.power = PowerState::Off;
                rig.note(Observation::BmcEvent).run();
            }
        }
        35 => {
            rig.edit(new_image).on_cancel = ServerBehaviour::Ignores;
            rig.wait(7200 + 900);
        }
        36 => _ = rig.withdraw(Some(Withdrawal::Maintenance)),
        37 | 38 => {
            *rig = Rig::new(json!({}));
            rig.withdraw((row == 37).then_some(Withdrawal::Cordoned));
            rig.policy.quotas.push(Quota { namespace: None, host_type: None, hosts: 0 });
        }
        39 => _ = rig.edit(new_image).annotate(LOCKED_ANNOTATION, Some("true")),
        40 => {
            rig.edit(new_image).wait(1).end_job(JobProgress::Pending).wait(600);
        }
        41 => _ = rig.expire_in(0),
        _ => panic!("no way to reach L{row} is known"),
    }
    rig.run();
}

#[test]
fn every_row_shows_what_the_manual_says() {
    let lines = include_str!("../../../docs/lifecycle.md").lines().filter_map(|line| line.strip_prefix("| L"));
    let rows = lines.map(|line| Vec::from_iter(line.split('|').map(str::trim)));
    let rows: BTreeMap<u32, _> = rows.filter_map(|cells| Some((cells[0].parse().ok()?, cells))).collect();
    assert!(!rows.is_empty() && rows.keys().copied().eq((1..).take(rows.len())), "rows are numbered without gaps");
    for (row, cells) in rows {
        let mut rig = Rig::ready();
        reach(row, &mut rig);
        let (phase, flags, shown) = (cells[2].replace("kept", "Ready"), cells[3], summary(&rig.lease.status));
        let documented =
            |reason: &str| format!("{phase} {flags} {reason}").split_whitespace().eq(shown.split_whitespace());
        assert!(cells[4].replace('`', "").split(", ").any(documented), "L{row} shows {shown:?}");
    }
}

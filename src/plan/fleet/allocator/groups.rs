//! Leases that are placed together. A group is not stored: where it stands follows from its members alone.

use std::{collections::BTreeSet, sync::Arc};

use super::{Applicant, Need, QueuePosition, requirements::Requirements};
use crate::{
    lease::{GROUP_LABEL, GROUP_SIZE_ANNOTATION, Lease, LeaseKey},
    text::sanitize,
};

/// It bounds the work of finding hosts for one group.
pub const MAX_GROUP_SIZE: usize = 1000;

/// The namespace, and the value of the label.
pub type GroupKey = (Arc<str>, String);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    pub group: GroupKey,
    /// `None` if it cannot be read.
    pub size: Option<usize>,
}

impl Membership {
    /// The label alone makes no group, so that it can serve to select leases.
    pub fn of(lease: &Lease) -> Option<Self> {
        let name = lease.meta.labels.get(GROUP_LABEL).filter(|name| !name.is_empty())?;
        let size = parse_size(lease.meta.annotations.get(GROUP_SIZE_ANNOTATION)?);
        Some(Self { group: (lease.key.namespace.clone(), name.clone()), size })
    }

    /// A lease that was meant to be in a group must not be placed on its own because of a slip.
    pub fn check(lease: &Lease) -> Result<(), String> {
        let Some(text) = lease.meta.annotations.get(GROUP_SIZE_ANNOTATION) else { return Ok(()) };
        match Self::of(lease) {
            Some(Self { size: Some(_), .. }) => Ok(()),
            Some(_) => Err(format!(
                "The annotation {GROUP_SIZE_ANNOTATION} is \"{}\", and must be a whole number from 1 to \
                 {MAX_GROUP_SIZE}, such as \"8\"",
                sanitize(text)
            )),
            None => Err(format!(
                "The lease has the annotation {GROUP_SIZE_ANNOTATION}, but no label {GROUP_LABEL} to name its group"
            )),
        }
    }
}

pub fn group_size(lease: &Lease) -> Option<usize> {
    Membership::of(lease)?.size
}

fn parse_size(text: &str) -> Option<usize> {
    text.trim().parse().ok().filter(|size| (1..=MAX_GROUP_SIZE).contains(size))
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub members: BTreeSet<QueuePosition>,
    pub stage: Stage,
}

#[derive(Clone, Debug, Default)]
pub enum Stage {
    #[default]
    Unjudged,
    /// It cannot be placed as it stands, for this reason.
    Incomplete(String),
    Complete(Cohort),
    /// Every member of its cohort has an offer.
    Offered {
        first: LeaseKey,
    },
    /// The rest are placed singly. This many of them are needed to make up its size.
    Begun {
        missing: usize,
        home: Home,
    },
}

impl Stage {
    pub fn home(&self) -> Option<Home> {
        if let Self::Begun { home, .. } = self { Some(*home) } else { None }
    }
}

/// Which shard is to place the rest of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    /// A member has claimed a host here, and may yet give it up.
    Unsettled,
    Here,
    Elsewhere,
    /// People chose its hosts, or they are in several shards already.
    Anywhere,
}

/// The members that are to be placed together.
#[derive(Clone, Debug)]
pub struct Cohort {
    pub leases: Vec<(LeaseKey, Arc<Requirements>)>,
    pub distinct: BTreeSet<Arc<Requirements>>,
    /// That of the member which made the group complete.
    pub place: QueuePosition,
    /// The hosts that other members name, and so will not come free for these.
    pub named: Vec<String>,
    /// The planner has seen each of them. Until then, one may turn out to be expired.
    pub vetted: bool,
}

/// `members` are oldest first.
pub fn judge(name: &str, members: &[&Applicant], has_offer: impl Fn(&LeaseKey) -> bool) -> Stage {
    let sizes: BTreeSet<usize> = members.iter().filter_map(|member| member.membership.as_ref()?.size).collect();
    let size = sizes.first().copied().unwrap_or_default();
    let count = |need: Need| members.iter().filter(|member| member.need == need).count();
    let [claimed, here, elsewhere] = [Need::Claimed, Need::Placed, Need::Elsewhere].map(count);
    let placed = claimed + here + elsewhere;
    let (mut named, mut waiting) = (Vec::new(), Vec::new());
    for member in members {
        match &member.need {
            Need::Named(host) => named.push(host.clone()),
            Need::Host { requirements, vetted } => waiting.push((&member.place, requirements, *vetted)),
            Need::Claimed | Need::Placed | Need::Elsewhere | Need::Paused | Need::Invalid(_) => {}
        }
    }
    let (name, wanted) = (sanitize(name), size.saturating_sub(placed + named.len()));
    if placed > 0 || wanted == 0 && sizes.len() <= 1 {
        let home = match (claimed, here, elsewhere) {
            (_, 0, 1..) => return Stage::Begun { missing: wanted, home: Home::Elsewhere },
            (_, 1.., 0) => Home::Here,
            (1.., 0, 0) => Home::Unsettled,
            _ => Home::Anywhere,
        };
        let offered = waiting.iter().filter(|((_, key), ..)| has_offer(key)).count();
        return Stage::Begun { missing: wanted.saturating_sub(offered), home };
    }
    if let Some(largest) = sizes.last().filter(|largest| **largest != size) {
        return Stage::Incomplete(format!(
            "The leases of the group \"{name}\" disagree on its size, from {size} to {largest}. Give each the same \
             {GROUP_SIZE_ANNOTATION}."
        ));
    }
    let Some(cohort) = waiting.get(..wanted) else {
        let (ready, held_back) = (named.len() + waiting.len(), members.len() - named.len() - waiting.len());
        let others =
            if held_back > 0 { format!(", not counting {held_back} paused or invalid") } else { String::new() };
        return Stage::Incomplete(format!(
            "The group \"{name}\" has {ready} of its {size} leases{others}. They get their hosts together."
        ));
    };
    if cohort.iter().all(|((_, key), ..)| has_offer(key)) {
        return Stage::Offered { first: cohort[0].0.1.clone() };
    }
    Stage::Complete(Cohort {
        leases: cohort.iter().map(|((_, key), requirements, _)| (key.clone(), Arc::clone(requirements))).collect(),
        distinct: cohort.iter().map(|(_, requirements, _)| Arc::clone(requirements)).collect(),
        place: cohort[wanted - 1].0.clone(),
        named,
        vetted: cohort.iter().all(|(.., vetted)| *vetted),
    })
}

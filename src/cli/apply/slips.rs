//! What is valid in a file, but will not do what its writer meant.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    lease::{
        EXPIRES_ANNOTATION, GROUP_LABEL, GROUP_SIZE_ANNOTATION, LOCKED_ANNOTATION, Lease, PAUSED_ANNOTATION,
        REQUEST_ANNOTATION,
    },
    text::sanitize,
};

const PREFIX: &str = "hostleased.io/";
const ANNOTATION: &str = "annotation";
const LABEL: &str = "label";
const KEYS: [(&str, &str); 6] = [
    (ANNOTATION, EXPIRES_ANNOTATION),
    (ANNOTATION, LOCKED_ANNOTATION),
    (ANNOTATION, PAUSED_ANNOTATION),
    (ANNOTATION, REQUEST_ANNOTATION),
    (ANNOTATION, GROUP_SIZE_ANNOTATION),
    (LABEL, GROUP_LABEL),
];

/// Keys that look like ours, and mean nothing.
pub fn in_keys(lease: &Lease) -> Vec<String> {
    let annotations = lease.meta.annotations.keys().map(|key| (ANNOTATION, key.as_str()));
    let keys = annotations.chain(lease.meta.labels.keys().map(|key| (LABEL, key.as_str())));
    let slips = keys.filter(|key| !KEYS.contains(key)).filter_map(|(place, key)| {
        let lower = key.to_lowercase();
        let near = KEYS.map(|known| (strsim::damerau_levenshtein(known.1, &lower), known));
        let is_cut_short = |known: &str| lower.len() > PREFIX.len() + 2 && known.starts_with(&lower);
        let meant = near.into_iter().filter(|(distance, (_, known))| *distance <= 2 || is_cut_short(known)).min();
        let hint = match meant {
            Some((_, (place, known))) => format!("; did you mean the {place} {known}?"),
            None if lower.starts_with(PREFIX) => String::new(),
            None => return None,
        };
        Some(format!("the {place} {} has no effect{hint}", sanitize(key)))
    });
    slips.collect()
}

/// Why leases of `applied` will not be placed with their group. `stored` has its other members.
pub fn in_groups<'a>(applied: &'a [Lease], stored: &'a [Lease]) -> Vec<String> {
    let group_of = |lease: &'a Lease| {
        let name = lease.meta.labels.get(GROUP_LABEL).filter(|name| !name.is_empty())?;
        Some((&*lease.key.namespace, name.as_str()))
    };
    let size_of = |lease: &'a Lease| lease.meta.annotations.get(GROUP_SIZE_ANNOTATION).map(|size| size.trim());
    let latest = BTreeMap::from_iter(stored.iter().chain(applied).map(|lease| (&lease.key, lease)));
    let mut sizes = BTreeMap::<_, BTreeSet<_>>::new();
    for lease in latest.into_values().filter(|lease| !lease.is_deleted()) {
        if let Some((group, size)) = group_of(lease).zip(size_of(lease)) {
            sizes.entry(group).or_default().insert(size);
        }
    }
    let slips = applied.iter().filter(|lease| lease.is_unplaced()).filter_map(|lease| {
        let slip = match (group_of(lease).and_then(|group| sizes.get(&group)), size_of(lease)) {
            (None, Some(_)) => format!("it has {GROUP_SIZE_ANNOTATION} but no label {GROUP_LABEL}, so it gets no host"),
            (Some(_), None) => {
                format!(
                    "it lacks its group's {GROUP_SIZE_ANNOTATION}, so it is placed alone and does not count as a member"
                )
            }
            (Some(sizes), Some(_)) if sizes.len() > 1 => {
                let sizes = sanitize(&Vec::from_iter(sizes.iter().copied()).join(", "));
                format!(
                    "the members of its group disagree on {GROUP_SIZE_ANNOTATION} ({sizes}), so it may never be placed"
                )
            }
            _ => return None,
        };
        Some(format!("{}: {slip}", lease.key))
    });
    slips.collect()
}

//! `hosts_where`: which entries of the host file are hosts of ours.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::{Selector, SelectorExt};

use super::{selector, syntax::headings::letters};

pub struct Filter {
    selector: Selector,
    /// The selector's keys that no entry has had so far.
    unseen: BTreeSet<String>,
    kept: usize,
    dropped: usize,
}

impl Filter {
    /// Unlike a Kubernetes label, a heading can be spelt in any way, and a cell can hold any text.
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut unseen = BTreeSet::new();
        let is_word = |text: &str| !text.contains(['=', '!', '(', ')']);
        let key = |text: &str| Some(letters(text)).filter(|key| is_word(text) && !key.is_empty());
        let key = |text: &str| key(text).inspect(|key| _ = unseen.insert(key.clone()));
        let selector = selector::parse(text, key, |value| !value.contains(['=', '!']))?;
        Ok(Self { selector, unseen, kept: 0, dropped: 0 })
    }

    /// `fields` are an entry's names and values, the empty ones included.
    pub fn keeps<'a>(&mut self, fields: impl Iterator<Item = (&'a str, &'a str)>) -> bool {
        let mut present = BTreeMap::new();
        for (name, value) in fields {
            let name = letters(name);
            self.unseen.remove(&name);
            present.extend((!value.is_empty()).then(|| (name, value.to_owned())));
        }
        let keeps = self.selector.matches(&present);
        *(if keeps { &mut self.kept } else { &mut self.dropped }) += 1;
        keeps
    }

    /// A misspelt selector would keep every row, or none.
    pub fn finish(self) -> Result<(), String> {
        match self.unseen.first() {
            _ if self.kept + self.dropped == 0 => Ok(()),
            Some(key) => Err(format!("hosts_where asks about \"{key}\", and no column or label has that name")),
            None if self.kept == 0 => Err("hosts_where matches no host; check its values, whose case matters".into()),
            None => Ok(()),
        }
    }
}

//! Label selectors, in kubectl's syntax.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

use super::{HostList, text::trim};

/// `key` gives a valid key's form for matching. An empty selector is refused: it would match everything, and is more
/// likely an unset shell variable.
pub fn parse(
    text: &str,
    mut key: impl FnMut(&str) -> Option<String>,
    is_value: fn(&str) -> bool,
) -> Result<Selector, String> {
    let mut in_brackets = false;
    let terms = text.split(|c| {
        in_brackets = c == '(' || (in_brackets && c != ')');
        c == ',' && !in_brackets
    });
    let problem = || "expected terms such as rack=r4, tier!=db, `rack in (r4,r5)`, gpu or !gpu, with commas between";
    Ok(terms.map(|term| expression(term.trim(), &mut key, is_value)).collect::<Option<_>>().ok_or_else(problem)?)
}

/// Unlike Kubernetes labels, those of a host come from a spreadsheet, and may have spaces and any letters.
pub fn parse_for_hosts(text: &str) -> Result<Selector, String> {
    let key = |text: &str| (!text.is_empty() && !text.contains(['=', '!', '(', ')'])).then(|| trim(text).to_owned());
    parse(text, key, |value| !value.contains(['=', '!']))
}

/// A label that the selector asks about and no host has. If it is misspelt, `!=` would match every host.
pub fn unknown_label(selector: &Selector, hosts: &HostList) -> Option<String> {
    use Expression::{DoesNotExist, Equal, Exists, In, NotEqual, NotIn};
    let mut keys = selector.clone().into_iter().map(|term| match term {
        In(key, _) | NotIn(key, _) | Equal(key, _) | NotEqual(key, _) | Exists(key) | DoesNotExist(key) => key,
    });
    keys.find(|key| {
        !hosts.values().any(|host| host.labels.contains_key(key) || key == "type" && host.host_type.is_some())
    })
}

fn expression(
    term: &str,
    mut key: impl FnMut(&str) -> Option<String>,
    is_value: fn(&str) -> bool,
) -> Option<Expression> {
    let mut key = |text: &str| key(text.trim());
    let value = |text: &str| is_value(text.trim()).then(|| text.trim().to_owned());
    if let Some((head, list)) = term.strip_suffix(')').and_then(|term| term.split_once('('))
        && !head.contains('=')
    {
        let values: BTreeSet<_> = list.split(',').map(value).collect::<Option<_>>()?;
        return match head.trim().rsplit_once(' ')? {
            (name, "in") => Some(Expression::In(key(name)?, values)),
            (name, "notin") => Some(Expression::NotIn(key(name)?, values)),
            _ => None,
        };
    }
    Some(if let Some((name, text)) = term.split_once("!=") {
        Expression::NotEqual(key(name)?, value(text)?)
    } else if let Some((name, text)) = term.split_once("==").or_else(|| term.split_once('=')) {
        Expression::Equal(key(name)?, value(text)?)
    } else if let Some(name) = term.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(term)?)
    })
}

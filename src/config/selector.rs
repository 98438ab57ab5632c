//! Label selectors, in kubectl's syntax.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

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

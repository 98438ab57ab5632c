//! Label selectors, in kubectl's syntax.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

use crate::store::schema::{is_label_key, is_label_value};

/// An empty selector is refused: it would match every lease, and is more likely an unset shell variable.
pub fn parse(text: &str) -> Result<Selector, String> {
    let mut in_brackets = false;
    let terms = text.split(|c| {
        in_brackets = c == '(' || (in_brackets && c != ')');
        c == ',' && !in_brackets
    });
    let problem = || "expected terms such as rack=r4, tier!=db, `rack in (r4,r5)`, gpu or !gpu, with commas between";
    Ok(terms.map(|term| expression(term.trim())).collect::<Option<_>>().ok_or_else(problem)?)
}

fn expression(term: &str) -> Option<Expression> {
    let key = |text: &str| is_label_key(text.trim()).then(|| text.trim().to_owned());
    let value = |text: &str| is_label_value(text.trim()).then(|| text.trim().to_owned());
    if let Some((head, list)) = term.strip_suffix(')').and_then(|term| term.split_once('(')) {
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

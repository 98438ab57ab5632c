//! Puts into words the explanations that AAP writes for its web interface to parse.

use serde::Deserialize;
use serde_json::Deserializer;

#[derive(Deserialize)]
struct Dependency {
    job_type: String,
    job_name: String,
}

/// Rewords `Previous Task Failed: {"job_type": …}` and its like, and keeps any other text.
pub fn in_words(text: &str) -> String {
    let endings = [("Previous Task Failed:", "failed"), ("Previous Task Canceled:", "was cancelled")];
    let Some(((before, json), ending)) =
        endings.iter().find_map(|(mark, ending)| Some((text.split_once(mark)?, ending)))
    else {
        return text.to_owned();
    };
    // AAP does not escape the name, so this is not always JSON.
    let subject = match Deserializer::from_str(json).into_iter().next() {
        Some(Ok(Dependency { job_type, job_name })) => match job_type.as_str() {
            "project_update" => format!("the sync of the project \"{job_name}\""),
            "inventory_update" => format!("the sync of the inventory \"{job_name}\""),
            other => format!("the {} \"{job_name}\"", other.replace('_', " ")),
        },
        _ => "a job that it depends on".into(),
    };
    let after = json.rsplit_once('}').map_or("", |(_, after)| after);
    format!("{before}It could not run, because {subject} {ending}.{after}")
}

mod addresses;
mod documentation;
mod exports;
mod host_lists;
mod pins;
mod secrets;
mod settings;
mod terms;

use std::{fs, path::PathBuf};

use super::{Config, ConfigError, load::load_from};

const SECRET: &str = "hunter2";
const AAP: &str = "[aap]\nurl = 'https://aap.example.com'\ntoken_file = 'secret'\n";

/// A configuration's folder, which starts with `SECRET` in the file `secret`.
struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write("secret", format!("{SECRET}\n"));
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    fn load_with(&self, name: &str, contents: &str, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        load_from(&self.write(name, contents), &variables, true)
    }

    fn load(&self, toml: &str) -> Result<Config, ConfigError> {
        self.load_with("config.toml", toml, &[])
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, ConfigError>, parts: &[&str]) {
    let Err(error) = result else { panic!("accepted, but should have said {parts:?}") };
    let message = error.to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
    assert!(!message.contains(SECRET), "{message:?} shows the secret");
}

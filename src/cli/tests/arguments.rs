use clap::{CommandFactory, Parser};

use crate::cli::Cli;

fn words(line: &str) -> Vec<String> {
    shlex::split(&format!("hostleased {line}")).unwrap()
}

#[test]
fn the_configuration_may_be_named_before_the_command() {
    for (line, path) in [
        ("-c a.toml status", "a.toml"),
        ("status -c a.toml", "a.toml"),
        ("--config a.toml pause web --config b.toml", "b.toml"),
        ("status", "/etc/hostleased/config.toml"),
    ] {
        let matches = Cli::command().get_matches_from(words(line));
        assert_eq!(matches.subcommand().unwrap().1.get_one::<std::path::PathBuf>("path").unwrap(), path, "{line}");
    }
}

#[test]
fn a_bad_value_is_answered_with_a_good_one() {
    for (line, good) in [
        ("lease a --type t --for 14", "14d"),
        ("lease a --type t --for 3M", "90d"),
        ("lease a --type t --for -1d", "14d"),
        ("lease a --type t --for 0s", "14d"),
        ("lease a --type t --for 99999999999999999999d", "14d"),
        ("lease a --type t --count 0", "such as 8"),
        ("lease a --type t -n Team_A", "tenant-a"),
        ("lease a -l rack", "rack=r4"),
        ("lease a -l rack!=r4", "rack=r4"),
        ("lease a -l 'hostleased.io/gpus<=2'", "gpus>=8"),
        ("lease a -l 'hostleased.io/gpus>=lots'", ">="),
        ("extend a --by soon", "14d"),
        ("extend a --until 2031-01-31", "2030-01-31T17:00:00Z"),
        ("extend a --until 2031-01-31T17:00:00", "2030-01-31T17:00:00Z"),
        ("extend a", "--by"),
        ("extend a -l x=y --by 1d", "cannot be used with"),
        ("delete -l ''", "rack=r4"),
        ("delete a -f leases.yaml", "cannot be used with"),
        ("delete a --wait --timeout 5", "20m"),
        ("delete", "required"),
    ] {
        let error = Cli::try_parse_from(words(line)).err().expect(line).to_string();
        assert!(error.contains(good), "{line}: {error}");
    }
}

#[test]
fn every_example_in_the_help_is_taken() {
    let cli = Cli::command();
    let helps = cli.get_subcommands().chain([&cli]).filter_map(|command| Some(command.get_after_help()?.to_string()));
    for help in helps {
        for example in help.lines().filter_map(|line| line.strip_prefix("  hostleased ")) {
            let line = [" | ", " > ", "  "].iter().fold(example, |line, end| line.split(end).next().unwrap());
            assert!(Cli::try_parse_from(words(line)).is_ok(), "{line}");
        }
    }
}

use clap::CommandFactory;

use crate::cli::Cli;

const MANUAL: &str = include_str!("../../../docs/commands.md");

#[test]
fn every_command_has_help_with_an_example() {
    Cli::command().debug_assert();
    for command in Cli::command().get_subcommands() {
        let name = command.get_name();
        let examples = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        assert!(command.get_about().is_some() && examples.contains(&format!("hostleased {name}")), "{name}");
    }
}

#[test]
fn the_manuals_table_has_a_row_for_each_command_and_no_other() {
    let rows = MANUAL.lines().skip_while(|line| !line.starts_with("| Command |")).take_while(|line| !line.is_empty());
    let first_cells = rows.filter_map(|row| row.split('|').nth(1));
    let mut listed: Vec<_> = first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let cli = Cli::command();
    let mut commands: Vec<_> = cli.get_subcommands().map(clap::Command::get_name).collect();
    listed.sort_unstable();
    commands.sort_unstable();
    assert_eq!(listed, commands);
}

#[test]
fn every_option_is_in_its_commands_part_of_the_manual() {
    for command in Cli::command().get_subcommands() {
        let name = command.get_name();
        let is_about_it = |section: &&str| section.lines().next().unwrap().split(' ').any(|word| word == name);
        let row = || MANUAL.lines().find(|row| row.starts_with(&format!("| `{name}` |")));
        let part = MANUAL.split("\n## ").find(is_about_it).or_else(row).expect(name);
        for option in command.get_arguments().filter(|option| option.get_long() != Some("config")) {
            let mut spellings = option.get_long().map(|long| format!("--{long}")).into_iter().peekable();
            let is_positional = spellings.peek().is_none();
            let mut spellings = spellings.chain(option.get_short().map(|short| format!("`-{short}")));
            assert!(is_positional || spellings.any(|spelling| part.contains(&spelling)), "{name} {}", option.get_id());
        }
    }
}

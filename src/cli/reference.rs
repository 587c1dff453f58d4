//! Generates `docs/commands.md` from the command line's definition, so that the two cannot differ.

use std::fs;

use clap::{Arg, Args, Command, CommandFactory};
use itertools::Itertools;

use super::remote::Remote;
use super::{Cli, help};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test --lib cli::reference";

/// The page's opening is written by hand, and ends with this line.
fn marker() -> String {
    format!("<!-- The rest is generated from the program by `{REGENERATE}`. -->\n")
}

fn reference() -> String {
    let (mut cli, mut remote) = (Cli::command(), Remote::augment_args(Command::new("remote")));
    cli.build();
    remote.build();
    let connection =
        shown(&remote).filter(|it| !["policy", "json"].contains(&id(it))).collect_vec();
    let (mut index, mut sections) = (String::from("| to | use |\n|---|---|\n"), String::new());
    for (job, commands) in help::by_job(&cli) {
        let links = commands.iter().map(|it| format!("[`{0}`](#{0})", it.get_name())).join(", ");
        index += &format!("| {} | {links} |\n", job.to_lowercase());
        sections.extend(commands.iter().map(|command| section(command, &connection)));
    }
    format!("\n{index}\n## Connection flags\n{}{sections}", table(&connection))
}

/// The `connection` flags are the same wherever they appear, so a section only links to them.
fn section(command: &Command, connection: &[&Arg]) -> String {
    let is_connection = |arg: &&Arg| {
        arg.get_help_heading() == Some("Daemon") && connection.iter().any(|it| id(it) == id(arg))
    };
    let (shared, own): (Vec<_>, Vec<_>) = shown(command).partition(is_connection);
    let usage = command.clone().render_usage().to_string().replace("Usage: ", "");
    let (name, about) = (command.get_name(), command.get_about().unwrap().to_string());
    let more = command.get_after_help().map(|it| format!(" {it}")).unwrap_or_default();
    let link = match shared.len() {
        0 => "",
        _ => "\nIt calls a daemon, so it takes the [connection flags](#connection-flags).\n",
    };
    format!("\n## {name}\n\n{about}.{more}\n\n```text\n{usage}\n```\n{}{link}", table(&own))
}

fn table(args: &[&Arg]) -> String {
    match args {
        [] => String::new(),
        _ => format!("\n| | meaning | default |\n|---|---|---|\n{}", args.iter().map(row).join("")),
    }
}

fn row(arg: &&Arg) -> String {
    let help = arg.get_help().unwrap_or_else(|| panic!("{arg} has no help")).to_string();
    // A default that is not one plain value is written into the help.
    let (help, worded) =
        help.trim_end_matches(']').split_once(" [default: ").unwrap_or((&help, ""));
    let mut meaning = help.replace('*', "\\*") + ".";
    let takes_value = arg.get_action().takes_values();

    let choices = arg.get_possible_values();
    if takes_value && !choices.is_empty() && !arg.is_hide_possible_values_set() {
        let names = choices.iter().map(|it| match it.get_help() {
            Some(help) => format!("`{}` ({help})", it.get_name()),
            None => format!("`{}`", it.get_name()),
        });
        meaning += &format!(" One of {}.", names.format(", "));
    }
    if let Some(variable) = arg.get_env() {
        meaning += &format!(" Also `{}`.", variable.display());
    }
    let default = match arg.get_default_values() {
        [value] if takes_value && !value.is_empty() => format!("`{}`", value.display()),
        _ => worded.into(),
    };
    let cells = [format!("`{arg}`"), meaning, default];
    format!("| {} |\n", cells.map(|it| it.replace('|', "\\|")).join(" | "))
}

fn shown(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|it| !it.is_hide_set() && id(it) != "help")
}

fn id(arg: &Arg) -> &str {
    arg.get_id().as_str()
}

#[test]
fn the_reference_of_commands_is_current() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (opening, generated) = page.split_once(&marker()).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(PAGE, [opening, &marker(), &reference()].concat()).unwrap();
    }
    assert!(generated == reference(), "docs/commands.md is out of date; run: {REGENERATE}");
}

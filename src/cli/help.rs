//! The list of commands in `--help`, under a heading for each job. clap has only one heading for them all.

use clap::Command;

/// Each heading, and the first command under it.
const JOBS: [(&str, &str); 8] = [
    ("Run a daemon", "serve"),
    ("Ask before a request", "allow"),
    ("Bill for usage", "charge"),
    ("See who is limited, and why", "status"),
    ("Treat one key differently", "reset-key"),
    ("Change a policy", "list-policies"),
    ("Work with config files", "check"),
    ("Try a limit or a daemon", "simulate"),
];

/// Each heading, with its commands.
pub(super) fn by_job(cli: &Command) -> impl Iterator<Item = (&'static str, Vec<&Command>)> {
    let mut commands = cli.get_subcommands().filter(|it| it.get_name() != "help").peekable();
    (1..).zip(JOBS).map(move |(next, (heading, _))| {
        let end = JOBS.get(next).map(|(_, first)| *first);
        (
            heading,
            std::iter::from_fn(|| commands.next_if(|it| Some(it.get_name()) != end)).collect(),
        )
    })
}

pub(super) fn grouped(cli: Command) -> Command {
    let (title, name) = (cli.get_styles().get_header(), cli.get_styles().get_literal());
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (heading, commands) in by_job(&cli) {
        template += &format!("\n{title}{heading}:{title:#}\n");
        for it in commands {
            let about = it.get_about().unwrap_or_default();
            template += &format!("  {name}{:17}{name:#}{about}\n", it.get_name());
        }
    }
    template += &format!("\n{title}Options:{title:#}\n{{options}}\n\n");
    cli.help_template(
        template + "`limiterd COMMAND --help` has a command's flags. An error exits with 2.",
    )
}

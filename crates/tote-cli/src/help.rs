//! `tote --help`: the commands of a normal day first, and the rest in groups.

use std::fmt::Write;

const GROUPS: [(&str, &[&str]); 7] = [
    ("Every day", &["claude", "codex", "standby", "ls", "attach", "move"]),
    ("Starting chats", &["pi", "cursor", "new", "run", "adopt", "fork", "import"]),
    (
        "Talking to a chat",
        &["send", "allow", "deny", "queue", "stop", "keys", "set", "close", "rm"],
    ),
    ("Reading a chat", &["show", "last", "log", "wait", "screen", "search", "export"]),
    ("A chat's folder", &["diff", "sync", "undo", "exec", "ports"]),
    ("Other ways in", &["web", "acp"]),
    (
        "This machine and others",
        &[
            "machine",
            "agent",
            "doctor",
            "daemon",
            "uninstall",
            "demo",
            "completions",
            "man",
            "link",
        ],
    ),
];

/// clap lists all commands in one block.
pub(crate) fn grouped(command: clap::Command) -> clap::Command {
    let heading = command.get_styles().get_header();
    let mut list = String::new();
    for (title, names) in GROUPS {
        let _ = writeln!(list, "{heading}{title}:{heading:#}");
        for sub in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let about = sub.get_about().map(ToString::to_string).unwrap_or_default();
            let _ = writeln!(list, "  {:12} {about}", sub.get_name());
        }
        list.push('\n');
    }
    let template = format!(
        "{{about-with-newline}}\n{{usage-heading}} \
         {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn every_command_is_in_one_group() {
        let cli = crate::Cli::command();
        let shown = cli.get_subcommands().filter(|command| !command.is_hide_set());
        let mut names: Vec<&str> = shown.map(clap::Command::get_name).collect();
        let mut grouped = super::GROUPS.map(|(_, names)| names).concat();
        names.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, names);
    }
}

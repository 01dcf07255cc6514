//! `sutler --help`, with the commands in groups. Clap has only one list of them.

use std::fmt::Write;

pub const GROUPS: [(&str, &str); 9] = [
    ("Writing a catalog", "init check render test package schema"),
    ("Ordering", "login marketplace create list explain logs update upgrade abort retry delete undelete"),
    ("Bindings", "bind bindings credentials unbind"),
    ("Backups and actions", "backup backups restore drill actions run rotate"),
    ("Changing a catalog", "preview rollout rollouts revisions"),
    ("Looking after the fleet", "pause resume repair audit usage quotas"),
    ("Running the broker", "serve crds login-link export import recover rotate-key"),
    ("Coming from Crossplane", "convert adopt retire-crossplane"),
    ("Other", "completions"),
];

pub fn grouped(command: clap::Command) -> clap::Command {
    let styles = command.get_styles();
    let (header, literal) = (styles.get_header(), styles.get_literal());
    let width = command.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or(0);
    let mut template = String::from("{about}\n\n{usage-heading} {usage}\n");
    for (title, names) in GROUPS {
        let _ = writeln!(template, "\n{header}{title}:{header:#}");
        for it in names.split(' ').filter_map(|name| command.find_subcommand(name)) {
            let aliases = it.get_visible_aliases().collect::<Vec<_>>().join(", ");
            let aliases = if aliases.is_empty() { aliases } else { format!(" (also: {aliases})") };
            let (name, about) = (it.get_name(), it.get_about().cloned().unwrap_or_default());
            let _ = writeln!(template, "  {literal}{name:width$}{literal:#}  {about}{aliases}");
        }
    }
    let _ =
        write!(template, "\n{header}Options:{header:#}\n{{options}}\n\n`sutler COMMAND --help` tells more of each.");
    command.help_template(template)
}

//! Reading what Apple's `ps` prints.

use super::Process;

pub(super) const COLUMNS: &str = "pid=,ppid=,pgid=,state=,lstart=,ucomm=";

/// From a listing of [`COLUMNS`], without zombies and without sessions.
pub(super) fn processes(listing: &str) -> Vec<Process> {
    let parse = |line: &str| {
        let fields: Vec<&str> = line.split_whitespace().collect();
        let state = fields.get(3).filter(|state| !state.starts_with('Z'))?;
        Some(Process {
            pid: fields[0].parse().ok()?,
            parent: fields[1].parse().ok()?,
            group: fields[2].parse().ok()?,
            session: 0,
            is_stopped: state.starts_with('T'),
            started: fields.get(4..9)?.join(" "),
            name: fields.get(9..)?.join(" "),
        })
    };
    listing.lines().filter_map(parse).collect()
}

/// From a listing of pids and commands with `-E`. That shows no environment for a system program,
/// or for one that has set its title.
pub(super) fn carrying(listing: &str, variable: &str) -> Vec<i32> {
    let has_it = |line: &&str| line.split(' ').any(|word| word.starts_with(variable));
    let pid = |line: &str| line.split_whitespace().next()?.parse().ok();
    listing.lines().filter(has_it).filter_map(pid).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padded_columns_stopped_processes_zombies_and_names_with_spaces_are_read() {
        assert_eq!(COLUMNS.split(',').count(), 6);
        let listing = "    1     0     1 Ss   Fri Jan  1 06:00:00 2027     launchd         \n\x20 \
                       812   790   812 T+   Fri Jan  1 06:10:09 2027     Code Helper (Ren\n\x20 \
                       813   812   812 Z    Fri Jan  1 06:10:10 2027     (node)          \n";
        let found = processes(listing);
        let brief = |it: &Process| (it.pid, it.parent, it.is_stopped, it.name.clone());
        assert_eq!(
            found.iter().map(brief).collect::<Vec<_>>(),
            [(1, 0, false, "launchd".into()), (812, 790, true, "Code Helper (Ren".into())]
        );
        assert_eq!(found[1].started, "Fri Jan 1 06:10:09 2027");
    }

    #[test]
    fn a_process_that_has_set_its_title_shows_no_marker() {
        let listing = "  700 node cli.js HOME=/Users/a TOTE_LAUNCH=abc\n  701 pi     \n";
        assert_eq!(carrying(listing, "TOTE_LAUNCH=abc"), [700]);
    }
}

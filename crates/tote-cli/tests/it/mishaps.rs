//! NO-LOST-FILE and IGNORED-STAYS for the whole product, under random work on both machines.
//!
//! The oracle knows nothing of tote's state. It compares each folder before and after each of
//! tote's commands, asks git what is ignored, and searches the homes.

use std::collections::BTreeSet;
use std::fs;
use std::rc::Rc;

use fastrand::Rng;
use serde_json::Value;
use tote_testkit::folder::contents;
use tote_testkit::{Link, Machine, quoted};

use crate::{linked_pair, open_gate};

const STEPS: usize = 24;
const FILES: [&str; 9] = ["a", "b", "c", "notes", "d/x", "d/y", "d/x/z", "app/main", "app/lib"];
const SECRET_FILES: [&str; 4] = [".env", ".env.local", "d/.env", "keys/one"];
const RULES: &str = "printf '.env*\\nkeys/\\n' > .gitignore";
const EVERY_OBJECT: &str = "find ~/project -name .git 2>/dev/null | while read -r git; do
    git --git-dir=$git cat-file --batch-all-objects --batch 2>/dev/null | tr -cd '[:print:]\\n'; \
                            done";

struct Side {
    name: &'static str,
    machine: Rc<Machine>,
    /// The contents that have left its folder during a command of tote's.
    removed: BTreeSet<String>,
    /// The files that git has ignored ever since tote last read the folder. A rule that comes and
    /// goes between two reads cannot be known.
    known_as_ignored: BTreeSet<&'static str>,
}

struct Walk {
    rng: Rng,
    sides: [Side; 2],
    link: Link,
    is_away: bool,
    /// For the message of a failure.
    history: Vec<String>,
}

impl Side {
    fn new(name: &'static str, machine: Machine) -> Side {
        let machine = Rc::new(machine);
        Side { name, machine, removed: BTreeSet::new(), known_as_ignored: BTreeSet::new() }
    }

    fn versions(&self) -> BTreeSet<String> {
        let folder = Some(&self.machine.project).filter(|folder| folder.exists());
        let names = folder.into_iter().flat_map(|folder| contents(folder).into_keys());
        names.filter_map(|name| fs::read_to_string(self.machine.project.join(name)).ok()).collect()
    }

    fn ignored(&self) -> BTreeSet<&'static str> {
        let script = format!("cd ~/project && git check-ignore {} || true", SECRET_FILES.join(" "));
        let listed = self.machine.sh(&script);
        SECRET_FILES.into_iter().filter(|name| listed.lines().any(|line| line == *name)).collect()
    }

    fn forget_what_is_no_longer_ignored(&mut self) {
        self.known_as_ignored = &self.known_as_ignored & &self.ignored();
    }

    /// Takes back all that tote has done, and then each of those undos. Returns what never showed.
    fn unrestorable(&self) -> Vec<String> {
        let mut missing = self.removed.clone();
        let folder = quoted(&self.machine.project);
        for flag in ["", "--redo"] {
            loop {
                let in_git = self.machine.sh(EVERY_OBJECT);
                let versions = self.versions();
                missing.retain(|text| !versions.contains(text) && !in_git.contains(text));
                if missing.is_empty() {
                    return Vec::new();
                }
                let undone = self.machine.run(&format!("undo {folder} {flag}"));
                match undone.code {
                    0 => {}
                    4 => break,
                    _ => return vec![undone.stderr],
                }
            }
        }
        missing.into_iter().collect()
    }
}

impl Walk {
    fn new(seed: u64) -> Walk {
        let (laptop, server, link) = linked_pair();
        laptop.configure("standby.takeover_after = '3s'\nstandby.come_home = false");
        laptop.sh(&format!(
            "git init -q; for f in a b c; do echo first-$f > $f; done; git add .; git commit -qm \
             first
             git branch old; {RULES}; git add .; git commit -qm rules
             echo first-notes > notes; echo SECRET-laptop > .env"
        ));
        let sides = [Side::new("laptop", laptop), Side::new("server", server)];
        let history = vec![format!("seed {seed}")];
        Walk { rng: Rng::with_seed(seed), sides, link, is_away: false, history }
    }

    #[track_caller]
    fn ensure(&self, holds: bool, problem: impl std::fmt::Debug) {
        assert!(holds, "{problem:?}, after:\n{}", self.history.join("\n"));
    }

    /// A person or an agent does something in one of the folders. git may refuse it.
    fn work_on(&mut self, side: usize) {
        let (rng, side) = (&mut self.rng, &mut self.sides[side]);
        if !side.machine.project.exists() {
            return;
        }
        let (file, unique) = (rng.choice(FILES).unwrap(), rng.u64(..));
        let write = |file: &str, text: &str| {
            format!("rm -rf {file}; mkdir -p $(dirname {file}); echo {text}-{unique} > {file}")
        };
        let edit = write(file, "text");
        let branch = rng.choice(["main", "old", "topic"]).unwrap();
        let script = match rng.u8(..30) {
            0..=6 => edit,
            7 | 8 => format!("rm -rf {file}"),
            9 => "rm -rf *".into(),
            10..=12 => format!("{edit}; git add {file}; git commit -m {unique}"),
            13 => format!("{edit}; git add {file}"),
            14 => "git reset --hard HEAD~".into(),
            15 => "git clean -fd".into(),
            16 | 17 => format!("git checkout {branch} || git checkout -b {branch}"),
            18 => "git stash -u".into(),
            19 => "git stash pop".into(),
            20 => format!(
                "{}; cd app; git init; git add main; git commit -m app",
                write("app/main", "text")
            ),
            21 => "rm -rf app/.git".into(),
            22 => "rm .gitignore".into(),
            23 => format!("echo other-{unique} > .gitignore"),
            24 => "mkdir -p d; echo '!.env' > d/.gitignore".into(),
            25 => RULES.into(),
            _ => match rng.choice(&side.known_as_ignored) {
                Some(file) => write(file, &format!("SECRET-{}", side.name)),
                None => edit,
            },
        };
        side.machine.sh(&format!("({script}) >/dev/null 2>&1 || true"));
        side.forget_what_is_no_longer_ignored();
        self.history.push(format!("{}: {script}", side.name));
    }

    /// Notes what has left each folder since it had the versions `before`.
    fn observe(&mut self, before: [BTreeSet<String>; 2]) {
        for (side, before) in self.sides.iter_mut().zip(before) {
            side.removed = &(&side.removed | &before) - &side.versions();
            side.forget_what_is_no_longer_ignored();
        }
        for (side, other) in [(0, 1), (1, 0)].map(|(a, b)| (&self.sides[a], &self.sides[b])) {
            let secret = format!("SECRET-{}", other.name);
            let search =
                format!("grep -rls {secret} ~ || ({EVERY_OBJECT}) | grep {secret} || true");
            let found = side.machine.sh(&search);
            self.ensure(found.is_empty(), format!("{secret} is on the {}: {found}", side.name));
        }
    }

    fn versions(&self) -> [BTreeSet<String>; 2] {
        self.sides.each_ref().map(Side::versions)
    }

    /// Gives the error, unless the command succeeds.
    fn tote(&mut self, side: usize, line: &str) -> Option<Value> {
        let before = self.versions();
        let run = self.sides[side].machine.run(&format!("--json {line}"));
        let name = self.sides[side].name;
        self.history.push(format!("{name}: tote {line} -> {}", run.stderr.trim()));
        self.observe(before);
        (run.code != 0).then(|| serde_json::from_str::<Value>(&run.stderr).unwrap()["error"].take())
    }

    /// A move or a sync, with whatever flags its refusals call for.
    fn insist_on(&mut self, command: &str) {
        let mut flags = BTreeSet::new();
        loop {
            let line = format!("{command} {}", Vec::from_iter(flags.clone()).join(" "));
            let before = self.versions();
            let Some(error) = self.tote(0, &line) else { return };
            let flag = match error["code"].as_str() {
                Some("accident") => "--yes".into(),
                Some("conflict") => {
                    flags.retain(|flag: &String| flag == "--yes");
                    format!(
                        "--on-conflict {}",
                        self.rng.choice(["merge", "source", "target"]).unwrap()
                    )
                }
                _ => return self.ensure(false, error),
            };
            // A sync's first half may have been done.
            let is_unchanged = command.starts_with("sync") || self.versions() == before;
            self.ensure(is_unchanged && self.history.len() < 50 * STEPS, "it was refused, and yet");
            flags.insert(flag);
        }
    }

    fn note_as_read(&mut self, side: usize) {
        self.sides[side].known_as_ignored = self.sides[side].ignored();
    }

    fn move_the_chat(&mut self) {
        self.insist_on(if self.is_away { "move c here" } else { "move c cloud" });
        self.note_as_read(usize::from(self.is_away));
        self.is_away = !self.is_away;
    }

    fn sync(&mut self) {
        self.insist_on("sync c");
        self.note_as_read(0);
    }

    /// A plain sync after each piece of work waits for the watch, which it races.
    fn watch(&mut self) {
        self.sync();
        let (laptop, busy) = (self.sides[0].machine.clone(), self.rng.usize(..2));
        let watch = laptop.keep_running("sync c --watch");
        for _ in 0..3 {
            let mut before = self.versions();
            self.work_on(busy);
            before[busy].clear();
            laptop.run("sync c");
            self.observe(before);
            self.sync();
        }
        if self.rng.u8(..3) == 0 {
            self.clean();
        }
        drop(watch);
    }

    fn clean(&mut self) {
        let error = self.tote(0, "rm --clean c");
        self.ensure(error.is_none(), error);
        self.sides[0].machine.tote("new c");
        self.is_away = false;
    }

    fn take_over(&mut self) {
        if self.tote(0, "standby c cloud").is_some() {
            return;
        }
        self.note_as_read(0);
        let mut before = self.versions();
        before[0].clear();
        self.work_on(0);
        if self.tote(0, "standby c cloud").is_none()
            || self.tote(0, "standby c cloud --yes").is_none()
        {
            let [laptop, server] = self.sides.each_ref().map(|side| &side.machine);
            open_gate(server);
            let prompt = format!("p{}", self.history.len());
            laptop.queue("c", &prompt, crate::GATE);
            laptop.await_cover("c");
            self.link.take_down();
            server.await_owner("c", "here");
            server.tote("wait c");
            self.link.restore();
            laptop.await_owner("c", "cloud");
            self.history.push("a takeover".into());
            self.is_away = true;
        }
        self.sides[0].machine.tote("standby . off");
        self.observe(before);
    }

    fn undo(&mut self) {
        let side = self.rng.usize(..2);
        let line = format!("undo {}", quoted(&self.sides[side].machine.project));
        let error = self.tote(side, &line).filter(|error| error["code"] != "not_found");
        self.ensure(error.is_none(), error);
    }

    fn step(&mut self) {
        for _ in 0..self.rng.u8(1..4) {
            let side = self.rng.usize(..2);
            self.work_on(side);
        }
        match (self.rng.u8(..24), self.is_away) {
            (0, _) => self.clean(),
            (1 | 2, _) => self.undo(),
            (3, false) => self.take_over(),
            (3..=5, true) => self.watch(),
            (6..=16, true) => self.sync(),
            _ => self.move_the_chat(),
        }
    }
}

/// `SEEDS=300` runs so many, from `FIRST_SEED` on.
#[test]
fn whatever_happens_all_that_tote_removed_can_be_restored_and_nothing_ignored_has_left() {
    let number = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let first = number("FIRST_SEED", 0);
    for seed in first..first + number("SEEDS", 3) {
        let mut walk = Walk::new(seed);
        for _ in 0..STEPS {
            walk.step();
        }
        for side in &walk.sides {
            let lost = side.unrestorable();
            walk.ensure(lost.is_empty(), format!("lost on the {}: {lost:?}", side.name));
        }
    }
}

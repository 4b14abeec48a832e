//! IGNORED-STAYS.

use tote_folder::Resolution;

use crate::{REPO, Side, apart};

const RULES: &str = "git branch old; printf '.env*\\nkeys/\\n' > .gitignore\n";
const COMMIT: &str = "git add .; git commit -qm rules\n";
const SECRETS: &str = "echo SECRET > .env; mkdir -p keys; echo SECRET > keys/one\n";

impl Side {
    /// In its folder, in its repositories' objects, or in tote's state.
    #[track_caller]
    fn assert_has_no_secret(&self, case: &str) {
        let search = "grep -rl SECRET ~ || true; find ~ -name .git | while read -r git; do
            git --git-dir=$git cat-file --batch-all-objects --batch | grep -a SECRET || true; done";
        assert_eq!(self.sh(search), "", "{case}");
    }
}

fn ways_to_lose_the_rules() -> [(&'static str, &'static str); 8] {
    [
        (COMMIT, "git checkout -q old"),
        (COMMIT, "rm .gitignore"),
        (COMMIT, "echo other > .gitignore"),
        (COMMIT, "printf '!.env*\\n!keys/\\n' >> .gitignore"),
        (COMMIT, "git stash -qa"),
        ("", "git stash -qu"),
        ("", "git stash -qa"),
        ("mv .gitignore .git/info/exclude\n", "rm .git/info/exclude"),
    ]
}

#[test]
fn an_ignored_file_stays_whatever_becomes_of_the_rules_here() {
    for (setup, loss) in ways_to_lose_the_rules() {
        let (laptop, server) = apart(&[REPO, RULES, setup, SECRETS].concat(), "", "");
        // No scan sees this one while it is ignored.
        laptop.sh("echo SECRET > .env.unseen");
        laptop.carry_around(&server, loss);
        laptop.sh("rm -f .env; echo SECRET-rotated > .env");
        let warnings = laptop.carry(&server).warnings.concat();
        assert!(warnings.contains("held back"), "{loss}: {warnings}");
        assert_eq!(laptop.carry(&server).warnings, [""; 0], "{loss}");
        server.assert_has_no_secret(loss);
    }
}

#[test]
fn it_stays_if_the_rules_went_before_the_first_scan() {
    for (setup, loss) in [
        (COMMIT, "git checkout -q old"),
        (COMMIT, "rm .gitignore"),
        ("", "git stash -qu"),
        (COMMIT, "git reset -q --hard HEAD~; git commit -qm later --allow-empty"),
        (COMMIT, "git reset -q --hard HEAD~; git stash -qu"),
    ] {
        let (_laptop, server) = apart(&[REPO, RULES, setup, SECRETS, loss].concat(), "", "");
        server.assert_has_no_secret(loss);
    }
}

#[test]
fn it_stays_when_it_comes_out_of_a_stash_that_was_made_before_the_first_scan() {
    let loss = "git reset -q --hard HEAD~; git stash -qu";
    let (laptop, server) = apart(&[REPO, RULES, COMMIT, SECRETS, loss].concat(), "", "");
    laptop.carry_around(&server, "git stash pop -q");
    laptop.carry(&server);
    server.assert_has_no_secret(loss);

    let laptop = Side::new(&[REPO, RULES, COMMIT, SECRETS, loss].concat());
    laptop.records().note_ignored().unwrap();
    laptop.sh("git stash pop -q");
    let server = Side::bare();
    laptop.carry(&server);
    server.assert_has_no_secret("after a survey");
}

#[test]
fn the_other_machine_cannot_have_it_sent() {
    for there in [
        "rm .gitignore",
        "echo node_modules > .gitignore",
        "git checkout -q old",
        "mkdir sub; echo '!.env*' > sub/.gitignore",
        "git init -q sub; git init -q keys",
        "mkdir keys; echo x > keys/theirs; git add -f keys",
        "git update-index --add --cacheinfo 100644,$(git hash-object -w a),.env",
        "touch .env; git add -f .env",
    ] {
        let here = [SECRETS, "mkdir sub; echo SECRET > sub/.env"].concat();
        let (laptop, server) = apart(&[REPO, RULES, COMMIT].concat(), &here, there);
        server.carry_with(&laptop, Resolution::Ours).unwrap();
        laptop.carry(&server);
        server.assert_has_no_secret(there);
    }
}

#[test]
fn it_leaves_once_it_is_included_or_added_and_a_new_file_is_not_held_back() {
    let setup = [REPO, RULES, COMMIT, SECRETS].concat();
    let (mut laptop, server) = apart(&setup, "rm .gitignore", "");
    laptop.carry(&server);
    laptop.sh("touch .env.example keys/two; git add keys/two");
    laptop.includes.files = vec![".env".into()];
    assert_eq!(laptop.carry(&server).left_behind, ["keys/one"]);
    laptop.sh("touch keys/three");
    laptop.carry(&server);
    assert_eq!(server.sh("ls .env* keys/*"), ".env\n.env.example\nkeys/three\nkeys/two\n");
}

#[test]
fn a_file_that_has_travelled_stops_once_it_is_ignored_and_is_not_deleted() {
    let setup = [
        REPO,
        "echo plain > conf; mkdir dir; echo plain > dir/conf; git init -q dir/repo; touch \
         dir/repo/x",
    ];
    let here = "printf 'conf\\ndir\\n' > .gitignore; echo SECRET | tee conf dir/conf dir/repo/x; \
                git -C dir/repo add x";
    let (laptop, server) = apart(&setup.concat(), here, "");
    assert_eq!(laptop.carry(&server).left_behind, ["conf", "dir/"]);
    server.assert_has_no_secret("");
    assert_eq!(server.sh("cat conf dir/conf; ls -A dir/repo"), "plain\nplain\n.git\nx\n");
}

#[test]
fn a_rule_that_is_added_to_the_users_own_file_holds_at_once() {
    let laptop = Side::new(&[REPO, "git config core.excludesFile ~/ignore"].concat());
    let server = Side::bare();
    laptop.carry_around(&server, "echo .env > ~/ignore; echo SECRET > .env");
    server.assert_has_no_secret("");
}

#[test]
fn what_git_ignores_here_it_ignores_there() {
    let files = ".env sub/.env sub/deep/x.Key sub/Top top Secrets/a keep.log x.LOG";
    let ignored = |side: &Side| side.sh(&format!("git check-ignore --no-index {files} || true"));
    for rules in [
        "git config core.excludesFile ~/ignore; printf '.env\\r\\n*.log\\n!keep.log' > ~/ignore",
        "printf '.gitignore\\n.env\\n' > .gitignore",
        "printf '.gitignore\\n/Top\\n*.Key\\n' > sub/.gitignore",
        "git config core.ignorecase true; printf 'secrets/\\n*.[k-m]og\\n!keep.log\\n' > \
         .gitignore
         printf '/top\\n*.key\\n' > sub/.gitignore",
    ] {
        let make = format!("mkdir -p sub/deep Secrets; touch {files}\n");
        let (mut laptop, server) = (Side::new(&[REPO, &make, rules].concat()), Side::bare());
        let left_behind = laptop.carry(&server).left_behind;
        for name in ignored(&laptop).lines() {
            assert!(left_behind.iter().any(|left| name.starts_with(left)), "{rules}: {name}");
        }
        laptop.includes.files = files.split(' ').map(|name| format!("/{name}")).collect();
        laptop.carry(&server);
        assert_eq!(ignored(&server), ignored(&laptop), "{rules}");

        server.sh("echo far >> .git/info/exclude");
        let (_, journal) = server.apply_to(&laptop, Resolution::Stop, || ()).unwrap();
        journal.keep(&laptop.state()).unwrap();
        assert_eq!(
            laptop.sh("sed '/^# tote: what/,/^# tote: end/d; /^#/d' .git/info/exclude"),
            "far\n"
        );
    }
}

#[test]
fn where_git_ignores_case_a_file_that_was_renamed_in_case_arrives_as_git_has_it() {
    let setup = "mkdir Docs; touch Docs/x; git add .; git commit -qm more
        git config core.ignorecase true; mv a A; mv Docs docs";
    let (_laptop, server) = apart(&[REPO, setup].concat(), "", "");
    assert_eq!(server.sh("git status --short; ls"), "Docs\na\nb\nc\n");
}

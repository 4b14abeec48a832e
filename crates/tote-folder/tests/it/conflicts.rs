//! NO-LOST-FILE: edits on both sides.

use std::collections::BTreeSet;

use tote_folder::{Error, Resolution};
use tote_testkit::folder::contents;

use crate::{REPO, Side, apart};

#[test]
fn edits_to_different_files_are_both_kept() {
    let (laptop, server) = apart(
        REPO,
        "echo here > a; git branch mine",
        "echo there > b; git commit -q --amend -am amended",
    );
    server.carry(&laptop);
    assert_eq!(
        laptop.sh("cat a b; git log --format=%s; git branch; git status --short"),
        "here\nthere\namended\n* main\n  mine\n M a\n"
    );
}

#[test]
fn a_conflict_names_its_files_and_changes_nothing() {
    for (here, there, names) in [
        ("echo here > a", "echo there > a; echo there > b", &["a"][..]),
        ("rm a; echo here > b", "echo there > a; rm b", &["a", "b"]),
        ("echo secret > .env; echo .env > .git/info/exclude", "echo there > .env", &[".env"]),
        ("ln -s /tmp d", "mkdir d; echo there > d/x", &["d"]),
        ("mkdir d; echo here > d/x", "echo there > d", &["d"]),
        (
            "git commit -q --allow-empty -m here",
            "git commit -q --allow-empty -m there",
            &[".git/refs/heads/main"],
        ),
        ("git rm -q --cached a", "git update-index --chmod=+x a", &["a (staged)"]),
    ] {
        let (laptop, server) = apart(REPO, here, there);
        let before = laptop.describe();
        let Err(Error::Conflict(found)) = server.carry_with(&laptop, Resolution::Stop) else {
            panic!("no conflict after {here}")
        };
        assert_eq!(found, names);
        assert_eq!(laptop.describe(), before);
    }
}

#[test]
fn a_clean_checkout_loses_no_file_to_a_folder_with_another_history_or_none() {
    let (laptop, other) = (
        Side::new(REPO),
        Side::new("git init -qb other; touch notes; git add .; git commit -qm other"),
    );
    let before = laptop.describe();
    assert!(matches!(other.carry_with(&laptop, Resolution::Stop), Err(Error::Strangers { .. })));
    assert!(matches!(
        Side::new("").carry_with(&laptop, Resolution::Stop),
        Err(Error::Strangers { .. })
    ));
    Side::new("").carry_with(&laptop, Resolution::Merge).unwrap();
    assert_eq!(laptop.describe(), before);
    Side::new("touch notes").carry_with(&laptop, Resolution::Merge).unwrap();
    assert_eq!(laptop.sh("git status --short"), "?? notes\n");
}

#[test]
fn a_file_that_is_edited_as_soon_as_it_has_travelled_is_merged_by_lines_on_either_machine() {
    for setup in [REPO, &format!("{REPO} rm -rf .git")] {
        for merges_at_home in [true, false] {
            let (laptop, server) = apart(setup, "echo 6 >> a", "");
            // Nothing is tidied, as in the first seconds after a move.
            laptop.carry_around(&server, "");
            laptop.sh("echo end >> a");
            server.sh("printf 'top\\n2\\n3\\n4\\n5\\n6\\n' > a");
            let (from, to) = if merges_at_home { (&server, &laptop) } else { (&laptop, &server) };

            from.carry_with(to, Resolution::Merge).unwrap();

            assert_eq!(to.read("a"), "top\n2\n3\n4\n5\n6\nend\n");
        }
    }
}

#[test]
fn a_merge_names_the_files_that_it_has_left_markers_in() {
    for (there, words) in [("echo 6 >> a", "no conflict markers"), ("echo x > a", "markers in a")] {
        let (laptop, server) = apart(REPO, "printf 'top\\n2\\n3\\n4\\n5\\n' > a", there);
        let review = server.carry_with(&laptop, Resolution::Merge).unwrap();
        assert!(review.conflicts_in_words()[1].ends_with(words), "{review:?}");
    }
}

#[test]
fn a_file_that_has_been_merged_is_merged_again() {
    let (laptop, server) = apart(REPO, "printf 'top\\n2\\n3\\n4\\n5\\n' > a", "echo 6 >> a");
    server.carry_with(&laptop, Resolution::Merge).unwrap();
    server.sh("echo 7 >> a");

    server.carry_with(&laptop, Resolution::Merge).unwrap();

    assert_eq!(laptop.read("a"), "top\n2\n3\n4\n5\n6\n7\n");
}

#[test]
fn a_file_that_git_has_let_go_of_is_still_merged_by_lines_many_moves_later() {
    let (laptop, server) = apart(REPO, "git rm -q --cached a", "");
    for _ in 0..4 {
        laptop.sh("for n in 1 2 3; do head -c 600000 /dev/urandom > noise$n; done");
        laptop.carry(&server);
    }
    laptop.sh("printf 'top\\n2\\n3\\n4\\n5\\n' > a");
    server.sh("echo end >> a");

    server.carry_with(&laptop, Resolution::Merge).unwrap();

    assert_eq!(laptop.read("a"), "top\n2\n3\n4\n5\nend\n");
    let kept: u64 = laptop.sh("cat ~/.tote/folders/*/carried* | wc -c").trim().parse().unwrap();
    assert!(kept < 8 << 20, "{kept} bytes");
}

#[test]
fn merge_joins_lines_and_marks_those_that_clash() {
    for setup in [REPO, &format!("{REPO} rm -rf .git")] {
        let (laptop, server) = apart(
            setup,
            "printf 'top\\n2\\n3\\n4\\n5\\n' > a; echo here > b",
            "echo end >> a; echo there > b",
        );
        assert_eq!(server.carry_with(&laptop, Resolution::Merge).unwrap().resolved, ["a", "b"]);
        assert_eq!(laptop.read("a"), "top\n2\n3\n4\n5\nend\n");
        assert_eq!(
            laptop.read("b"),
            "<<<<<<< this machine\nhere\n=======\nthere\n>>>>>>> moved here\n"
        );
    }
}

#[test]
fn the_side_that_loses_keeps_its_files_and_its_commits() {
    for (resolution, winner, loser) in
        [(Resolution::Theirs, "there", "here"), (Resolution::Ours, "here", "there")]
    {
        let (laptop, server) = apart(
            REPO,
            "echo here > a; git commit -qam here",
            "echo there > a; git commit -qam there",
        );
        server.carry_with(&laptop, resolution).unwrap();
        assert_eq!(
            laptop.sh(&format!(
                "cat a; git status --short; git log -1 --format=%s; git log -1 --format=%s \
                 tote/{loser}/main"
            )),
            format!("{winner}\n{winner}\n{loser}\n")
        );
        assert!(contents(&laptop.state()).values().any(|kept| *kept == format!("{loser}\\n")));

        // The branch may lose again, to a ref of the same name.
        server.sh("git commit -q --amend -m again");
        laptop.sh("git commit -q --amend -m anew");
        server.carry_with(&laptop, resolution).unwrap();
        assert_eq!(laptop.sh("git for-each-ref refs/tote").lines().count(), 2);
    }
}

#[test]
fn an_undone_apply_leaves_the_folder_as_it_was() {
    let (laptop, server) = apart(
        REPO,
        "",
        "git checkout -qb far; git rm -q a; mkdir a; echo x > a/x; git commit -qm far; echo y > \
         b; git stash -q; echo z > c",
    );
    let before = laptop.describe();
    drop(server.apply_to(&laptop, Resolution::Stop, || ()).unwrap());
    assert_eq!(laptop.describe(), server.describe());
    for journal in tote_folder::Journal::unfinished(&laptop.state()).unwrap() {
        journal.undo(&laptop.state()).unwrap();
    }
    assert_eq!(laptop.describe(), before);
    server.carry_exactly(&laptop);
}

#[test]
fn an_apply_that_git_refuses_half_way_is_undone() {
    let setup = [REPO, "echo draft > draft; git add -N draft; mkdir inner; cd inner\n", REPO];
    let there = "git rm -qf draft; echo there > b; cd inner; echo there > a; git add a";
    let (laptop, server) = apart(&setup.concat(), "touch inner/.git/index.lock", there);
    let before = laptop.describe();
    let failure = server.carry_with(&laptop, Resolution::Stop).unwrap_err();
    assert!(failure.to_string().contains("index.lock"), "{failure}");
    assert_eq!(laptop.describe(), before);
}

#[test]
fn a_late_undo_leaves_newer_work_alone() {
    let (laptop, server) = apart(REPO, "", "echo there | tee a b; git add a b");
    let (_, journal) = server.apply_to(&laptop, Resolution::Stop, || ()).unwrap();
    laptop.sh("echo later > b; git add b");
    journal.undo(&laptop.state()).unwrap();
    assert_eq!(laptop.sh("git status --short; git show :b; cat b"), "M  b\nlater\nlater\n");
}

/// Returns a shell script. Every content that it writes is unique.
fn random_edits(rng: &mut fastrand::Rng) -> String {
    let mut edit = |_| {
        let (path, other) = [(); 2]
            .map(|()| rng.choice(["a", "b", "d", "d/x", "d/y", "d/x/z", "ignored"]).unwrap())
            .into();
        let (content, room) = (rng.u64(..), format!("rm -rf {path}; mkdir -p $(dirname {path})"));
        let edit = match rng.u8(..8) {
            0 => format!("rm -rf {path}"),
            1 => format!("{room}; ln -s to-{content} {path}"),
            2 => format!("mv {other} {path}"),
            3 => format!("{room}; mkdir {path}"),
            4 => format!("{room}; echo {content} > {path}; chmod +x {path}"),
            _ => format!("{room}; echo {content} > {path}"),
        };
        format!("({edit}) 2>/dev/null || true\n")
    };
    (0..4).map(&mut edit).collect()
}

#[test]
fn whatever_both_sides_do_no_content_is_lost() {
    let texts = |side: &Side, root: &str| {
        contents(&side.machine.path(root)).into_values().collect::<BTreeSet<_>>()
    };
    for seed in 0..std::env::var("SEEDS").map_or(30, |seeds| seeds.parse().unwrap()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut to, mut from) = apart("echo a > a; echo ignored > .gitignore", "", "");
        let mut shared = texts(&to, "");
        for _ in 0..4 {
            [&from, &to].iter().for_each(|side| drop(side.sh(&random_edits(&mut rng))));
            let (source, before) = (contents(&from.machine.project), contents(&to.machine.project));
            let resolution = rng
                .choice([Resolution::Stop, Resolution::Merge, Resolution::Theirs, Resolution::Ours])
                .unwrap();
            let outcome = from.carry_with(&to, resolution);
            let after = contents(&to.machine.project);

            assert_eq!(
                contents(&from.machine.project),
                source,
                "seed {seed}: the source was altered"
            );
            match outcome {
                Err(Error::Conflict(_)) if resolution == Resolution::Stop => {
                    assert_eq!(after, before, "seed {seed}: a conflict changed something");
                    continue;
                }
                other => drop(other.unwrap_or_else(|error| panic!("seed {seed}: {error}"))),
            }
            // Without the user's leave, the keep area is no place for what only the target had.
            let on_target = texts(&to, if resolution == Resolution::Stop { "" } else { "~/" });
            let in_source = source.iter().filter(|(path, _)| {
                !path.ends_with("ignored") && !path.iter().any(|part| part == "ignored")
            });
            for content in before
                .values()
                .chain(in_source.map(|(_, content)| content))
                .filter(|content| !shared.contains(*content))
            {
                let bytes = content.trim_start_matches("exec ");
                assert!(
                    on_target.iter().any(|kept| kept.contains(bytes)),
                    "seed {seed}: {content} is lost"
                );
            }
            shared.extend(source.into_values());
            (from, to) = (to, from);
        }
    }
}

#[test]
fn whatever_changes_between_rounds_the_watcher_finds_what_a_scan_would() {
    for seed in 0..100 {
        let (mut rng, server) = (fastrand::Rng::with_seed(seed), Side::bare());
        let laptop = Side::new(&random_edits(&mut rng));
        laptop
            .apply_to(&server, Resolution::Stop, || drop(laptop.sh(&random_edits(&mut rng))))
            .unwrap();
        assert_eq!(
            server.describe() + &server.sh("find . | sort"),
            laptop.describe() + &laptop.sh("find . | sort"),
            "seed {seed}"
        );
    }
}

#[test]
fn a_folder_that_was_cleared_away_with_its_repository_deletes_nothing_unasked() {
    for (resolution, left) in [(Resolution::Ours, "a\nb\nc\nnew\n"), (Resolution::Theirs, "new\n")]
    {
        let (laptop, server) = apart(REPO, "", "rm -rf .git a b c; touch new");
        let refusal = server.carry_with(&laptop, Resolution::Stop).unwrap_err();
        assert_eq!(refusal.to_string(), "changed on both machines: .git");
        server.carry_with(&laptop, resolution).unwrap();
        assert_eq!(laptop.sh("ls"), left);
    }
}

//! Each kind of folder goes there and back with equal bytes, status, index, refs and stashes.

use tote_folder::{Error, Part, Resolution};
use tote_testkit::eventually;

use crate::{REPO, Side, apart};

const WORK: &str = "echo far >> b; echo new > far-file";
const COMMIT: &str =
    "echo far >> b; git commit -qm far b; echo staged > s; git add s; echo unstaged >> s";
const DIVERGE: &str = "git checkout -qb topic; echo topic > a; git commit -qam topic; echo more > \
                       c; git commit -qam more; git checkout -q main; echo main > a; git commit \
                       -qam main\n";

fn there_and_back(setup: &[&str], far_work: &str) -> Side {
    let (laptop, server) = (Side::new(&setup.concat()), Side::bare());
    laptop.carry_exactly(&server);
    server.sh(far_work);
    server.carry_exactly(&laptop);
    laptop
}

macro_rules! states {
    ($($name:ident: $setup:expr, $far_work:expr;)+) => {$(
        #[test]
        fn $name() {
            there_and_back(&$setup, $far_work);
        }
    )+};
}

states! {
    ordinary_edits: [REPO, r#"echo staged > a; git add a; echo more >> a; rm b; chmod +x c
        ln -s nowhere link; mkdir -p empty .agents
        printf '\0\377' > .agents/x; echo odd > "$(printf 'a\nb "é" *')"; echo dash > -n"#],
        "git checkout -qb far; git add -A; git commit -qm far; rm link;
            mkdir link; echo x > link/x; chmod -x c";
    intent_to_add: [
        REPO,
        "echo new > new; git add -N new; touch empty; git add empty",
    ], "echo x > other; git add -N other";
    assume_unchanged: [
        REPO,
        "git update-index --assume-unchanged a; echo hidden >> a",
    ], "git update-index --no-assume-unchanged a; git update-index --assume-unchanged b";
    skip_worktree: [REPO, "git update-index --skip-worktree a; echo hidden >> a"], "echo more >> a";
    tracked_but_ignored: [
        REPO,
        "printf 'a\\nbuild/\\n' > .gitignore; mkdir build; echo kept > build/x; git add -f \
         build/x; echo edit >> a",
    ], "echo far >> build/x";
    stashes: [
        REPO,
        "echo one > a; git stash -qm one; echo two > new; git stash -qu",
    ], "git stash pop -q; echo three > b; git stash -q";
    mid_merge: [
        REPO,
        DIVERGE,
        "git merge topic || true",
    ], "echo settled > a; git commit -qam merged";
    merge_begun_there: [REPO, DIVERGE], "git merge topic || true";
    mid_rebase: [
        REPO,
        DIVERGE,
        "git rebase main topic || true",
    ], "echo settled > a; git add a; GIT_EDITOR=true git rebase --continue";
    autocrlf: [
        REPO,
        "git config core.autocrlf true; rm a b; git checkout -q .; printf 'new\\r\\n' >> a",
    ], "printf 'far\\r\\n' >> b; git add b";
    text_auto: [
        REPO,
        "echo '* text=auto' > .gitattributes; printf 'x\\r\\ny\\r\\n' > crlf; git add .; git \
         commit -qm crlf",
    ], COMMIT;
    no_commits: ["git init -q; echo a > a; git add a; echo b > b"],
        "git add b; git commit -qm first";
    sha_256: ["export GIT_DEFAULT_HASH=sha256\n", REPO, "echo edit >> a"], COMMIT;
    shallow: [
        "mkdir ~/origin; cd ~/origin\n",
        REPO,
        "echo two > a; git commit -qam two; git clone -q --depth 1 file://$PWD ~/project",
    ], COMMIT;
    dirty_submodule: [
        "mkdir ~/lib; cd ~/lib\n",
        REPO,
        "cd ~/project\n",
        REPO,
        "git submodule -q add ~/lib lib; git commit -qm lib; echo dirty >> lib/a",
    ], "cd lib; git commit -qam far; echo again >> b";
    submodule_removed_there: [
        "mkdir ~/lib; cd ~/lib\n",
        REPO,
        "cd ~/project\n",
        REPO,
        "git submodule -q add ~/lib lib; git commit -qm lib",
    ], "git rm -q --cached lib; rm -rf lib; git commit -qm drop";
    nested_repository: [
        REPO,
        "mkdir inner; cd inner\n",
        REPO,
        "echo dirty >> a",
    ], "cd inner; git commit -qam far";
    sparse: [
        REPO,
        "mkdir in out; echo i > in/i; echo o > out/o; git add .; git commit -qm more; git \
         sparse-checkout set in",
    ], "echo far >> in/i; git commit -qam far";
    sparse_ended_there: [
        REPO,
        "mkdir in out; echo i > in/i; echo o > out/o; git add .; git commit -qm more; git \
         sparse-checkout set in",
    ], "git sparse-checkout disable";
    no_git: ["mkdir -p deep/er; echo a > deep/er/a; echo b > b"], "rm -r deep; echo file > deep";
    detached_head: [
        REPO,
        "git checkout -q --detach; echo x > a; git commit -qam loose; git tag -am note v1",
    ], "git commit -q --amend -m amended";
}

#[test]
fn an_operation_under_way_goes_on_whichever_side_keeps_its_refs_in_a_table() {
    let table = "git config --global init.defaultRefFormat reftable\n";
    for (begin, finish) in [
        ("echo draft >> b; git merge --autostash topic", "git commit -qam merged"),
        ("git cherry-pick topic~ topic", "git add a; git cherry-pick --continue"),
        ("git revert -n topic~", "git commit -qam reverted"),
        ("git rebase topic", "git add a; git rebase --continue"),
    ] {
        let finish = format!("export GIT_EDITOR=true; echo settled > a; {finish}");
        for [here, there] in [[table, ""], ["", table], [table, table]] {
            let laptop = Side::new(&[here, REPO, DIVERGE, begin, " || true"].concat());
            let server = Side::bare();
            server.sh(there);
            laptop.carry_exactly(&server);
            let result =
                format!("{finish} >/dev/null; git status --long; git log --format=%s; cat b");
            assert_eq!(server.sh(&result), laptop.sh(&result), "{begin}");
        }
    }
}

#[test]
fn linked_worktree() {
    let laptop = there_and_back(
        &[
            "mkdir ~/main; cd ~/main\n",
            REPO,
            "git worktree add -qb topic ~/project; echo edit >> ~/project/a",
        ],
        COMMIT,
    );
    assert_eq!(
        laptop.sh("test -f .git; cd ~/main; git status --short --branch; git log -1 --format=%s \
                 topic"),
        "## main\nfar\n"
    );
}

#[test]
fn large_file_storage() {
    let (laptop, server) = (Side::new("git lfs install --skip-repo"), Side::bare());
    server.sh("git lfs install --skip-repo");
    laptop.sh(&[
        REPO,
        "git lfs track '*.bin'; printf '\\0big' > x.bin; git add .; git commit -qm big",
    ]
    .concat());
    laptop.carry_exactly(&server);
    server.sh(WORK);
    server.carry_exactly(&laptop);
    assert_eq!(server.read("x.bin"), "\0big");
}

#[test]
fn an_older_clone_is_brought_up_to_date_and_keeps_what_is_its_own() {
    let (laptop, server) = (Side::new(REPO), Side::bare());
    server.sh(&format!(
        "git clone -q {} ~/project; cd ~/project; git branch own; echo own > own",
        laptop.machine.project.display()
    ));
    laptop.sh("git rm -q c; echo new > a; git commit -qam second; echo edit >> b");
    laptop.carry(&server);
    let state = "git log --format=%s; git status --short; ls";
    assert_eq!(
        server.sh(&format!("git rev-parse -q --verify own >/dev/null; rm own; {state}")),
        laptop.sh(state)
    );
}

#[test]
fn ignored_files_hooks_and_credentials_stay_behind() {
    let setup = "printf '.env\\ntarget/\\n' > .gitignore; echo key > .env; mkdir target;
        touch \
                 target/x .git/hooks/pre-commit
        echo notes > ~/ignores; git config core.excludesFile \
                 ~/ignores; touch notes
        git config core.fsmonitor evil; git remote add origin \
                 https://me:token@example.com/r";
    let (laptop, server) = (Side::new(&[REPO, setup].concat()), Side::bare());
    assert_eq!(laptop.carry(&server).left_behind, [".env", "notes", "target/"]);
    assert_eq!(
        server.sh("ls -A; test ! -e .git/hooks/pre-commit; ! git config core.fsmonitor; git \
                   remote get-url origin"),
        ".git\n.gitignore\na\nb\nc\nhttps://example.com/r\n"
    );
}

#[test]
fn ignore_rules_mean_what_they_mean_to_git() {
    let setup = r"printf '\357\273\277first\r\n*.{a,b}\r\n\\{x\\}\r\n' > .gitignore
        touch first f.a 'f.{a,b}' '{x}'";
    let laptop = Side::new(&[REPO, setup].concat());
    let ignored = laptop.sh("git ls-files --others --ignored --exclude-standard");
    assert_eq!(ignored, "f.{a,b}\nfirst\n{x}\n");
    assert_eq!(laptop.carry(&Side::bare()).left_behind, Vec::from_iter(ignored.lines()));
}

#[test]
fn git_need_not_read_a_large_new_repositorys_files_and_still_sees_which_have_changed() {
    for format in ["sha1", "sha256"] {
        let laptop = Side::new(&format!(
            "git init -q --object-format={format}; for n in $(seq 1200); do echo $n > $n; done
             git add .; git commit -qm first; echo x > 7; chmod +x 8
             echo new > new; git add --intent-to-add new"
        ));
        let server = Side::bare();

        laptop.carry(&server);

        // This lists each file whose stamp is not as the index has it, and reads none for that.
        assert_eq!(server.sh("git fsck --no-progress; git diff-files --name-only"), "7\n8\nnew\n");
        assert_eq!(server.describe(), laptop.describe());
    }
}

#[test]
fn git_reads_a_new_repositorys_file_itself_if_an_attribute_may_make_it_differ_from_its_blob() {
    let laptop = Side::new(
        "git init -q; for n in $(seq 1200); do echo $n > $n; done; printf 'x\\r\\n' > dos.c
         git add .; git commit -qm first; echo '*.c text' > .gitattributes",
    );
    let server = Side::bare();

    laptop.carry(&server);

    // git would also read a file that is as new as its index.
    let status = server.sh("touch -t 203701010000 .git/index; git status --porcelain dos.c");
    assert_eq!(status, " M dos.c\n");
}

#[test]
fn a_pack_that_is_cut_short_leaves_nothing_in_the_repository() {
    let work = "head -c 1000000 /dev/urandom > large; git add large; git commit -qm large";
    let (laptop, server) = apart(REPO, work, "");
    let objects = || server.sh("find .git/objects -type f | sort");
    let before = objects();
    let (mut incoming, mut outgoing) = laptop.meet("cut", &server, Resolution::Stop).unwrap();

    let mut pieces = 0;
    let round = outgoing.round(&mut |part| {
        pieces += usize::from(matches!(part, Part::PackBytes(_)));
        if pieces == 5 { Err(Error::Abandoned) } else { incoming.accept(part) }
    });
    drop((incoming, outgoing));

    assert!(matches!(round, Err(Error::Abandoned)));
    assert_eq!(objects(), before);
    laptop.carry_exactly(&server);
}

#[test]
fn a_repository_of_which_git_complains_at_every_object_goes_there_and_back() {
    // macOS leaves such a file beside each that it copies to a foreign disk.
    let litter = "git gc -q; yes | head -c 4096 > .git/objects/pack/._pack-1.idx
                  yes | head -c 4096 > .git/objects/pack/._pack-1.pack";
    let many = "for n in $(seq 2000); do echo $n > $n; done; git add .; git commit -qm many";
    let (laptop, server) = apart(REPO, litter, &format!("{many}; {litter}"));

    server.carry(&laptop);

    assert_eq!(laptop.read("2000"), "2000\n");
}

#[test]
fn an_edit_is_not_forgotten_because_the_look_that_heard_of_it_failed() {
    let (laptop, server) = apart(REPO, "", "");
    let (_incoming, mut outgoing) = laptop.meet("look", &server, Resolution::Stop).unwrap();
    assert!(!outgoing.has_changed().unwrap());

    laptop.sh("echo more >> a; dd if=/dev/null of=vast bs=1048576 seek=17000");
    let refusal = eventually("the refusal", || outgoing.has_changed().err());
    laptop.sh("rm vast");

    assert!(refusal.to_string().contains("larger than 16 GiB"), "{refusal}");
    assert!(outgoing.has_changed().unwrap());
}

#[test]
fn the_sources_index_is_never_rewritten_so_its_lock_stays_free() {
    let laptop = Side::new(&[REPO, "touch -t 200001010000 a; cp .git/index ~/index"].concat());
    laptop.carry(&Side::bare());
    laptop.sh("cmp .git/index ~/index");
}

#[test]
fn edits_and_a_commit_between_rounds_arrive() {
    let (laptop, server) = (Side::new(REPO), Side::bare());
    // The same size, within the same tick of the clock.
    let meanwhile =
        || drop(laptop.sh(&format!("{COMMIT}; printf 'A1\\n2\\n3\\n4\\n5\\n' > a; rm c")));
    laptop.apply_to(&server, tote_folder::Resolution::Stop, meanwhile).unwrap();
    assert_eq!(server.describe(), laptop.describe());
}

#[test]
fn ignored_build_output_is_no_only_copy_unless_it_holds_a_checkout() {
    let (laptop, server) =
        apart(&format!("{REPO} echo build > .gitignore"), "", "mkdir build; touch build/out");
    let only_copy =
        || server.records().only_copy(&laptop.records().lineage(), &Default::default()).unwrap();
    assert_eq!(only_copy(), None);
    server.sh("git init -q build/work");
    assert_eq!(only_copy().unwrap(), "ignored files, such as build/");
}

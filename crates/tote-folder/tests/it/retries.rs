//! What a copy that was cut off leaves for the next attempt.

use tote_folder::{Error, Part, Resolution};

use crate::{REPO, Side};

const HISTORY_BYTES: usize = 8_000_000;

/// Commits what no file has any more, so that it can travel only as history.
fn add_history(side: &Side) {
    side.sh(&format!(
        "for n in 1 2 3 4; do head -c {} /dev/urandom > old; git add old; git commit -qm $n; done
         git rm -q old; git commit -qm last; echo notes > untracked",
        HISTORY_BYTES / 4
    ));
}

/// A first round, which is cut off at the first part that `is_lost`, given how many bytes of
/// history and large files have been sent. Returns that count.
fn attempt(from: &Side, to: &Side, is_lost: impl Fn(&Part, usize) -> bool) -> usize {
    let (mut incoming, mut outgoing) = from.meet("t", to, Resolution::Stop).unwrap();
    let mut sent = 0;
    let round = outgoing.round(&mut |part| {
        if is_lost(&part, sent) {
            return Err(Error::Abandoned);
        } else if let Part::PackBytes(bytes) | Part::Bytes(bytes) = &part {
            sent += bytes.len();
        }
        incoming.accept(part)
    });
    assert!(matches!(round, Ok(_) | Err(Error::Abandoned)), "{round:?}");
    sent
}

#[test]
fn a_history_that_is_cut_off_goes_on_where_it_stopped_though_it_has_grown() {
    for has_met in [false, true] {
        let (laptop, server) = (Side::new(REPO), Side::bare());
        if has_met {
            laptop.carry(&server);
        }
        add_history(&laptop);
        for number in 0..2 {
            attempt(&laptop, &server, |_, sent| sent > HISTORY_BYTES * 3 / 8);
            laptop.sh(&format!("echo {number} > a; git commit -qam more"));
        }

        let rest = attempt(&laptop, &server, |_, _| false);

        assert!(rest < HISTORY_BYTES / 2, "{rest} bytes");
        laptop.carry_exactly(&server);
        server.sh("git fsck --strict");
        assert_eq!(server.sh("find ~/.tote -name partial"), "");
    }
}

#[test]
fn a_history_that_came_whole_is_not_sent_again_for_what_was_cut_off_after_it() {
    let (laptop, server) = (Side::new(REPO), Side::bare());
    add_history(&laptop);
    // The second repository's pack ends the first one's.
    laptop.sh("git init -q inner; cd inner; touch a; git add a; git commit -qm inner");
    attempt(&laptop, &server, |part, _| matches!(part, Part::End(_)));

    let rest = attempt(&laptop, &server, |_, _| false);

    assert!(rest < HISTORY_BYTES / 8, "{rest} bytes");
    laptop.carry_exactly(&server);
}

#[test]
fn a_large_file_that_is_cut_off_goes_on_where_it_stopped_though_it_has_changed() {
    let (laptop, server) = (Side::new(REPO), Side::bare());
    add_history(&laptop);
    laptop.sh("head -c 8000000 /dev/urandom > large");
    attempt(&laptop, &server, |_, sent| sent > HISTORY_BYTES + 6_000_000);
    laptop.sh("(echo start; cat large) > longer; mv longer large");

    let rest = attempt(&laptop, &server, |_, _| false);

    assert!(rest < 3_000_000, "{rest} bytes");
    laptop.carry_exactly(&server);
}

#[test]
fn every_attempt_gets_further_whatever_it_is_cut_off_in() {
    let (laptop, server) = (Side::new(REPO), Side::bare());
    laptop.sh("head -c 2000000 /dev/urandom > grows");
    laptop.carry(&server);
    add_history(&laptop);
    laptop.sh("head -c 6000000 /dev/urandom >> grows; head -c 5000000 /dev/urandom > new");
    for _ in 0..6 {
        attempt(&laptop, &server, |_, sent| sent > 3_000_000);
    }

    let rest = attempt(&laptop, &server, |_, _| false);

    assert!(rest < 3_000_000, "{rest} bytes");
    laptop.carry_exactly(&server);
}

#[test]
fn a_copy_that_is_never_applied_leaves_no_content_outside_its_stage() {
    let (laptop, server) = crate::apart(REPO, "echo plum > secret", "");
    attempt(&laptop, &server, |_, _| false);

    server.records().discard_staged().unwrap();

    assert_eq!(server.sh("grep -rl plum ~ || true"), "");
}

#[test]
fn what_was_left_of_a_history_is_not_used_where_it_has_been_damaged() {
    let (laptop, server) = (Side::new(REPO), Side::bare());
    add_history(&laptop);
    attempt(&laptop, &server, |_, sent| sent > HISTORY_BYTES / 2);
    server.sh("pack=$(find ~/.tote -size +1000k); chmod u+w $pack
               dd if=/dev/zero of=$pack bs=1000 seek=1500 count=1 conv=notrunc");

    laptop.carry_exactly(&server);
    server.sh("git fsck --strict");
}

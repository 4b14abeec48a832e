//! One machine goes on from a copy, and the two meet again.

use tote_testkit::{Machine, is_alive, until};

use crate::homecoming::{SOON, await_home};
use crate::standby::pair_with_standby;
use crate::{assert_has, await_notice, open_gate, start_turn};

fn ask_and_await_the_replica(laptop: &Machine, prompt: &str) {
    laptop.ask("c", prompt);
    until("the replica to have it all", || laptop.tote("show c")["standby"]["behindMs"] == 0);
}

fn names(machine: &Machine) -> Vec<String> {
    let chats = machine.tote("ls");
    chats.as_array().unwrap().iter().map(|chat| crate::text(&chat["name"]).into()).collect()
}

#[test]
fn a_copy_that_has_worked_comes_home_in_place_of_a_chat_that_has_not() {
    let (laptop, server, _link) = pair_with_standby(SOON);
    ask_and_await_the_replica(&laptop, "say: plum");
    laptop.power_off();
    server.tote("move c here --take-back");
    assert_has(server.ask("c", "run: echo phone > file\nrecall:"), "Your folder is now");
    let copy = server.tote("show c")["id"].take();

    until("the copy to take its place", || laptop.tote("show c")["id"] == copy);
    await_home(&laptop);
    assert_eq!((names(&laptop), laptop.read("file")), (vec!["c".into()], "phone\n".into()));
    assert_has(laptop.ask("c", "recall:"), "echo phone");
    start_turn(&laptop);
    laptop.await_cover("c");
}

#[test]
fn a_take_back_here_stops_the_run_there_as_soon_as_the_link_is_back() {
    let (laptop, server, link) = pair_with_standby(SOON);
    start_turn(&laptop);
    laptop.await_cover("c");
    link.take_down();
    let far_tool = server.pid_in("~/tool.pid");
    laptop.tote("move c here --take-back");
    link.restore();
    await_notice(&laptop, "where it is stopped and kept as c-away");
    assert!(!is_alive(far_tool));
    open_gate(&laptop);
    assert_eq!(laptop.tote("wait c")["machine"], "here");
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_chat_can_be_prompted_on_the_standby_once_the_laptop_has_announced_its_sleep() {
    let (laptop, server, link) = crate::linked_pair();
    let logind = tote_testkit::Logind::on(&laptop);
    laptop.tote("standby c cloud");
    ask_and_await_the_replica(&laptop, "say: plum");
    server.fails(1, "send c 'say: too soon'");
    until("the inhibitor", || logind.inhibitors().len() == 1);
    laptop.write("file", "saved last\n");
    logind.prepare_for_sleep(true);
    until("the machine to be let sleep", || logind.inhibitors().is_empty());
    link.take_down();

    assert_has(server.ask("c", "run: echo phone >> file\nrecall:"), "say: plum");
    link.restore();
    logind.prepare_for_sleep(false);
    until("its work to come", || laptop.read("file") == "saved last\nphone\n");
    await_home(&laptop);
    assert_eq!(names(&laptop), ["c"]);
}

//! The TUI, in a real tmux at 80x24.

use tote_testkit::{Pane, until};

use crate::{assert_has, laptop, open_gate, pair, start_turn};

fn press_and_see(tui: &Pane, keys: &str, text: &str) -> String {
    tui.press(keys);
    tui.await_text(text)
}

#[test]
fn a_chat_is_created_prompted_approved_and_moved_mid_turn() {
    let (laptop, server) = pair();
    let tui = laptop.terminal((80, 24), "tote");
    tui.await_text("? help");
    press_and_see(&tui, "n d Enter Enter", "Its agent");
    press_and_see(&tui, "Enter", "Enter sends");
    tui.type_text("ask: execute make");
    tui.press("C-j");
    tui.type_text("question: Colour?");
    press_and_see(&tui, "Enter", "y allow");
    press_and_see(&tui, "Tab y", "y answer");

    press_and_see(&tui, "m", "Move d to");
    press_and_see(&tui, "Enter", "Moved d to cloud");
    tui.await_screen("the question again", |screen| {
        screen.split("The turn goes on").nth(1).is_some_and(|rest| rest.contains("y answer"))
    });
    press_and_see(&tui, "y", "green");
    let screen = press_and_see(&tui, "Down Enter", "You chose green.");
    ["→ Moved to", "on cloud"].iter().for_each(|part| assert_has(&screen, part));
    assert_eq!(server.tote("wait d")["lastOutcome"], "completed");

    server.kill_daemon();
    laptop.tote("daemon restart");
    laptop.ask("d", "say: still here");
    tui.await_screen("the reply", |screen| screen.matches("still here").count() == 3);
}

#[test]
fn the_queue_the_mode_and_the_turn_are_steered_from_the_keyboard() {
    let laptop = laptop();
    start_turn(&laptop);
    ["a", "b"].iter().for_each(|id| laptop.queue("c", id, &format!("say: prompt {id}")));
    let tui = laptop.terminal((80, 24), "tote attach c");
    tui.await_text("2 queued");
    press_and_see(&tui, "?", "steer the running turn");
    press_and_see(&tui, "x e", "prompt b");
    press_and_see(&tui, "Down Enter Down Down Enter", "Enter sends");
    tui.type_text(" edited");
    tui.press("C-s Tab o Down Enter");
    until("the steer and the mode", || {
        laptop.log("c").field("steered", "into") == ["p"] && laptop.tote("show c")["mode"] == "plan"
    });
    assert_has(laptop.log("c").field("queued", "text").concat(), "say: prompt b edited");

    press_and_see(&tui, "s", "Stopped");
    open_gate(&laptop);
    laptop.tote("wait c");
    tui.await_screen("the last turn", |screen| screen.matches("prompt a").count() == 3);
    press_and_see(&tui, "i Up", "│say: prompt a");
}

#[test]
fn a_conflict_is_settled_from_a_menu() {
    let (laptop, server) = pair();
    laptop.sh("touch file; tote move c cloud; echo here > file");
    server.write("file", "there");
    let tui = laptop.terminal((80, 24), "tote");
    tui.await_text("on cloud");
    press_and_see(&tui, "m", "Move c to");
    press_and_see(&tui, "Enter", "Changed on both machines: file");
    press_and_see(&tui, "Down Down Enter", "Moved c to here");
    assert_eq!(laptop.read("file"), "there");
}

#[test]
fn a_commit_during_a_move_is_explained_and_opens_no_menu() {
    let (laptop, server) = pair();
    laptop.sh("git init -q; touch file; git add .; git commit -qm first; tote move c cloud");
    server.sh("git checkout -qb feature; git commit -q --allow-empty -m there");
    start_turn(&server);
    let tui = laptop.terminal((80, 24), "tote");
    tui.await_text("on cloud");
    press_and_see(&tui, "m", "Move c to");
    press_and_see(&tui, "Enter", "Moving c: Waiting");
    laptop.sh("echo here > file; git commit -qam here");
    open_gate(&server);
    assert!(!tui.await_text("a commit or a switch").contains("Changed on both"));
}

#[test]
fn a_long_request_is_marked_and_an_empty_paste_turns_no_letter_into_an_answer() {
    let laptop = laptop();
    laptop.queue("c", "p", &format!("ask: execute {}", "word ".repeat(300)));
    let tui = laptop.terminal((80, 24), "tote");
    tui.await_text("more lines, shown above");
    press_and_see(&tui, "i", "Enter sends");
    tui.tmux(&["send-keys", "-l", "\x1b[200~\x1b[201~any"]);
    tui.await_text("│any");
    assert_eq!(laptop.tote("show c")["status"], "waiting");
}

#[test]
fn a_long_log_opens_at_its_end_and_escape_sequences_stay_text() {
    let laptop = laptop();
    laptop.ask("c", "flood: 100000");
    laptop.ask("c", "say: \x1b]2;owned\x07\x1b[2J **bold** &#27;[2J the end");
    let tui = laptop.terminal((80, 24), "tote");
    assert_has(tui.await_text("␛[2J bold ␛[2J the end"), "99999");
    assert!(!tui.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));
    assert!(!press_and_see(&tui, "PageUp PageUp", "PgDn for newer").contains("the end"));
    press_and_see(&tui, "End", "the end");
}

#[test]
fn enter_opens_a_terminal_chats_own_ui_and_detaching_comes_back() {
    let laptop = crate::terminal_faults::laptop();
    let tui = laptop.terminal((80, 24), "tote");
    tui.await_text("cursor · policy");
    press_and_see(&tui, "Enter", "Ctrl-\\ detaches");
    press_and_see(&tui, "C-\\", "? help");
}

#[test]
fn the_list_is_a_dashboard_with_keys_for_the_diff_a_shell_and_ports() {
    let (laptop, _server) = pair();
    laptop.sh("git init -q -b topic; git commit -q --allow-empty -m first; tote move c cloud");
    laptop.queue("c", "p", &format!("run: echo plum > file\nsay: halfway\n{}", crate::GATE));
    let tui = laptop.terminal((120, 24), "tote");
    let screen = tui.await_text("s · topic · 1 file");
    assert_has(&screen, " ~/project");
    tui.await_screen("its last line", |screen| {
        screen.lines().any(|line| line.starts_with("    echo $$"))
    });
    press_and_see(&tui, "D", "+plum");
    let has_less = !laptop.sh("command -v less || true").is_empty();
    press_and_see(&tui, if has_less { "q" } else { "Enter" }, "? help");
    press_and_see(&tui, "P", "Serving c's ports");
    press_and_see(&tui, "C-c", "? help");
    tui.press("!");
    tui.await_screen("a shell", |screen| !screen.contains("? help"));
    tui.type_text("touch from-the-shell; exit");
    tui.press("Enter");
    tui.await_text("2 files");
}

#[test]
fn a_draft_waits_while_the_tui_steps_aside() {
    let laptop = laptop();
    let tui = laptop.terminal((80, 24), "tote");
    tui.await_text("? help");
    press_and_see(&tui, "Enter", "Enter sends");
    tui.type_text("half a thought");
    press_and_see(&tui, "Tab", "? help");
    tui.press("!");
    tui.await_screen("a shell", |screen| !screen.contains("? help") && screen.contains(['$', '#']));
    tui.submit("exit");
    tui.await_text("half a thought");
}

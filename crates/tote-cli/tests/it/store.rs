//! A store that is copied, or damaged.

use crate::{assert_has, laptop};

#[test]
fn a_stopped_store_is_whole_without_its_journal() {
    let laptop = laptop();
    laptop.ask("c", "say: kept");
    laptop.tote("daemon stop");
    laptop.sh("rm -f ~/.tote/tote.db-*");
    assert_eq!(laptop.tote("last c")["reply"], "kept");
}

#[test]
fn a_store_that_is_empty_or_garbage_is_named_and_left_as_it_is() {
    for content in ["", &"garbage ".repeat(1000)] {
        let laptop = laptop();
        laptop.tote("daemon stop");
        laptop.write("~/.tote/tote.db", content);
        let error = laptop.fails(1, "ls");
        assert_has(&error["message"], ".tote/tote.db is damaged");
        assert_has(&error["hint"], "backup");
        assert_eq!(laptop.read("~/.tote/tote.db"), content);
        laptop.sh("mv ~/.tote/tote.db ~; tote new fresh");
    }
}

#[test]
fn a_bad_row_costs_only_its_own_chat() {
    let laptop = laptop();
    laptop.sh("tote new bad-summary; tote new bad-record; tote send c 'say: needle'; tote daemon \
             stop");
    let db = rusqlite::Connection::open(laptop.path("~/.tote/tote.db")).unwrap();
    db.execute("UPDATE chats SET value = '{' WHERE value LIKE '%bad-summary%'", []).unwrap();
    db.execute("UPDATE records SET line = '{' WHERE line LIKE '%bad-record%'", []).unwrap();
    drop(db);

    assert_eq!(laptop.tote("ls").as_array().unwrap().len(), 2);
    assert_eq!(laptop.ask("c", "say: fine"), "fine");
    assert_has(laptop.tote("search needle"), "needle");
    assert_has(laptop.run("doctor").stdout, "are damaged, and not listed");
    assert_has(&laptop.fails(1, "send bad-record hello")["hint"], "`tote rm` removes this one");
    laptop.tote("rm bad-record");
}

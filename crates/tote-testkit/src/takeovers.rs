//! Silences a laptop at random moments of a chat's work, again and again, and edits its folder
//! while the chat is away. No command brings the chat back.

use std::time::Duration;

use crate::{Link, Machine, Run, quoted, until};

#[derive(Debug, Default)]
pub struct Takeovers {
    pub after_sleep: u64,
    pub after_a_cut_link: u64,
    pub after_a_killed_daemon: u64,
    pub after_a_power_cut: u64,
    pub prompts_acknowledged: usize,
    pub files_written: usize,
    pub forks_kept: usize,
}

/// Panics if an acknowledged prompt is lost or starts twice, or a file is lost.
pub fn takeovers(program: &str, count: u64, seed: u64) -> Takeovers {
    let laptop = Machine::new(program, "laptop");
    let server = Machine::new(program, "server");
    let link = Link::to(&server);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut tally = Takeovers::default();
    let witness = tempfile::NamedTempFile::new().unwrap();
    laptop.configure("standby.takeover_after = '6s'");
    laptop.write(
        "write.sh",
        format!(
            "file=$1-$(basename ~); echo $1 > files/$file; echo $file >> {}",
            quoted(witness.path())
        ),
    );
    laptop.sh("git init -q; git commit -q --allow-empty -m first; mkdir files");
    std::fs::remove_dir(&server.project).unwrap();
    server.write("~/open", "");
    laptop.add_machine("cloud", &link.command());
    laptop.tote("new c");
    laptop.tote("standby c cloud");

    let mut acknowledged = Vec::new();
    for round in 0..count {
        let gate = |file: &str| {
            format!("run: until [ -e ~/{file} ] || [ -e ~/open ]; do sleep 0.02; done")
        };
        let last_gate = format!("run: until [ -e ~/done-{round} ]; do sleep 0.02; done");
        let steps = [gate(&format!("go-{round}")), String::new(), String::new(), last_gate];
        for (number, step) in steps.iter().enumerate() {
            let id = format!("p{round}-{number}");
            laptop.queue("c", &id, &format!("{step}\nrun: sh write.sh {id}"));
            acknowledged.push(id);
        }
        laptop.await_cover("c");
        laptop.write(&format!("~/go-{round}"), "");
        let fault = rng.u8(..4);
        let late = format!("p{round}-late");
        // A command would start a daemon that has been killed.
        let sending = (fault < 2).then(|| {
            laptop.spawn(&format!("send c --no-wait --prompt-id {late} 'run: sh write.sh {late}'"))
        });
        std::thread::sleep(Duration::from_millis(rng.u64(..200)));
        let mut stopped = Vec::new();
        let kind = match fault {
            0 => {
                stopped = laptop.sleep();
                &mut tally.after_sleep
            }
            1 => {
                link.take_down();
                &mut tally.after_a_cut_link
            }
            2 => {
                laptop.kill_daemon();
                &mut tally.after_a_killed_daemon
            }
            _ => {
                laptop.power_off();
                &mut tally.after_a_power_cut
            }
        };
        *kind += 1;
        server.await_owner("c", "here");
        laptop.wake(stopped);
        link.restore();
        laptop.await_owner("c", "cloud");
        laptop.write(&format!("mine/{round}"), "typed");
        server.write(&format!("~/done-{round}"), "");
        acknowledged.extend(sending.map(Run::of).filter(|run| run.code == 0).map(|_| late));
        until("the chat to come home", || {
            let chat = laptop.tote("show c");
            chat["machine"] == "here" && chat["status"] == "idle"
        });
    }

    laptop.tote("close c");
    let log = laptop.log("c");
    let mut started = log.field("turn_started", "promptId");
    started.retain(|id| acknowledged.iter().any(|known| known == id));
    assert_eq!(started, acknowledged, "ACKED-IS-KEPT");
    let witnessed = std::fs::read_to_string(witness.path()).unwrap();
    let restorable = laptop.tote("undo c --list").to_string();
    for file in witnessed.lines() {
        let is_in_place =
            laptop.read(&format!("files/{file}")).trim() == file.rsplit_once('-').unwrap().0;
        assert!(
            is_in_place || restorable.contains(&format!("files/{file}")),
            "NO-LOST-FILE: {file}"
        );
    }
    for round in 0..count {
        assert_eq!(laptop.read(&format!("mine/{round}")), "typed", "NO-LOST-FILE");
    }
    for id in &acknowledged {
        let has_its_file = |machine| laptop.path(&format!("files/{id}-{machine}")).exists();
        assert!(["laptop", "server"].into_iter().any(has_its_file), "{id} did not do its work");
    }
    until("every process to be gone", || {
        [&laptop, &server].iter().all(|machine| machine.processes("TOTE_LAUNCH").is_empty())
    });
    Takeovers {
        prompts_acknowledged: acknowledged.len(),
        files_written: witnessed.lines().count(),
        forks_kept: laptop.tote("ls").as_array().unwrap().len() - 1,
        ..tally
    }
}

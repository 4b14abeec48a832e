use tote_testkit::{IMAGE, Machine, quoted, until};

use crate::{assert_has, finish_and_fetch, laptop, model, start_turn, top};

/// Gives the laptop `podman`. Returns the flags for a container with its Claude Code settings.
pub(crate) fn install(laptop: &mut Machine) -> String {
    laptop.fake("podman", &format!("exec {} \"$@\"", quoted(top(".cache/machines/podman"))));
    let variables = laptop.claude_variables();
    laptop.write(
        "~/keys",
        variables.iter().map(|(name, value)| format!("{name}={value}\n")).collect::<String>(),
    );
    laptop.sh("cd; mkdir -p skeleton/.claude; cp .claude.json skeleton; cp .claude/settings.json \
               skeleton/.claude; chmod -R a+rX skeleton");
    "--env-file ~/keys --volume ~/skeleton:/etc/skel:ro".into()
}

#[test]
fn a_turn_moves_into_a_container_outlives_its_restart_and_comes_home() {
    let model = model();
    let mut laptop = laptop(&model);
    let flags = install(&mut laptop);
    let containers = || laptop.sh("podman ps --all --quiet --filter label=tote/owner");
    start_turn(&laptop, "");

    laptop.tote("machine add boxes --container localhost/missing:test --engine podman");
    assert_has(&laptop.fails(1, "move c boxes --interrupt")["message"], "localhost/missing:test");
    laptop.tote(&format!("machine add boxes --container {IMAGE} --engine podman -- {flags}"));
    assert_eq!(laptop.tote("move c boxes --interrupt")["cwd"], "/home/node/project");
    let container = containers().trim().to_owned();
    let visits =
        || laptop.sh(&format!("podman exec {container} cat project/visited")).lines().count();
    until("the tool to run there", || visits() == 2);

    laptop.tote("daemon stop");
    laptop.sh(&format!("podman restart {container}"));
    until("the tool to run again", || visits() == 3);

    finish_and_fetch(&laptop, &model);
    assert_eq!(containers(), "");
}

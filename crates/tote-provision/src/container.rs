//! Docker and Podman, which take the same words.

use std::process::Stdio;

use tote_rpc::Result;

use crate::engine::{FIRST_PROCESS, NAME_LABEL, START_LIMIT};
use crate::process::run;
use crate::{Engine, Instance, with_path};

/// The user's `options` come after ours, and so win.
pub(crate) async fn start(engine: &Engine, options: &[String], instance: &Instance) -> Result<()> {
    let name = instance.name();
    let image = engine.pool.image.as_str();
    // A `run` that pulls could outlive a daemon that crashes, and make what the next one has looked
    // for.
    if engine.request(&["image", "inspect", "--format={{.Id}}", "--", image]).await.is_err() {
        // If the options name another platform, it is for `run` to succeed or to say why not.
        let _ = run(engine.command(&["pull", "--quiet", "--", image]), Stdio::null(), START_LIMIT)
            .await;
    }
    let mut command = engine.command(&["run", "--detach", "--name", name, "--hostname", name]);
    command.args(instance.labels().iter().map(|(key, value)| format!("--label={key}={value}")));
    command.args(["--restart=always", "--entrypoint=sh"]).args(options);
    command.args(["--", image, "-c", &with_path(FIRST_PROCESS)]);
    run(command, Stdio::null(), START_LIMIT).await.map(drop)
}

pub(crate) async fn remove(engine: &Engine, instance: &Instance) -> Result<()> {
    for name in list(engine, &format!("{NAME_LABEL}={}", instance.name())).await? {
        engine.request(&["rm", "--force", "--volumes", &name]).await?;
    }
    Ok(())
}

pub(crate) async fn list(engine: &Engine, label: &str) -> Result<Vec<String>> {
    let filter = format!("--filter=label={label}");
    let names = engine.request(&["ps", "--all", &filter, "--format={{.Names}}"]).await?;
    Ok(names.lines().map(String::from).collect())
}

pub(crate) fn exec(instance: &Instance) -> Vec<String> {
    ["exec", "--interactive", instance.name()].map(String::from).into()
}

//! Checking that a machine has what chats need, with a fix for each thing that it lacks.

use futures_util::future::join_all;
use std::sync::Arc;
use tote_agents::Agent;
use tote_agents::env::{self, Env};
use tote_core::Host;
use tote_rpc::api::{self, Finding, HERE, Health};
use tote_rpc::{Error, Result};

use crate::chats::Here;
use crate::links::Link;
use crate::route::Caller;
use crate::{platform, random_id};

fn fine(subject: impl ToString, detail: impl ToString) -> Finding {
    Finding {
        subject: subject.to_string(),
        health: Health::Ok,
        detail: detail.to_string(),
        fix: None,
    }
}

fn problem(
    subject: impl ToString,
    health: Health,
    detail: impl ToString,
    fix: impl ToString,
) -> Finding {
    Finding { health, fix: Some(fix.to_string()), ..fine(subject, detail) }
}

fn failed(subject: impl ToString, health: Health, error: Error) -> Finding {
    problem(
        subject,
        health,
        &error.message,
        error.hint.unwrap_or("see daemon.log in tote's folder".into()),
    )
}

pub(super) async fn examine(caller: &Caller, request: api::Doctor) -> Result<Vec<Finding>> {
    let here = &caller.here;
    caller.links.remember_env(request.env.as_ref());
    if let Some(machine) = request.on.filter(|name| name.as_str() != HERE && !caller.is_link()) {
        let link = caller.links.named(machine.as_str())?;
        let mut findings = vec![reach(&link).await];
        if let Ok(client) = link.client().await {
            let access = async {
                crate::moves::push_access(client.clone(), machine, request.cwd?, None).await
            };
            let (own, access) =
                tokio::join!(client.call(&api::Doctor { on: None, cwd: None, env: None }), access);
            findings.extend(own?.into_iter().chain(access));
        }
        return Ok(findings);
    }

    let (config, env) =
        (here.config.get(), request.env.clone().unwrap_or(here.env().await.clone()));
    let mut findings = [("git", "carrying a repository"), ("tmux", "an agent's own UI")]
        .map(|(program, use_)| match env::find(program, &env) {
            Some(path) => fine(program, path.display()),
            None => problem(
                program,
                Health::Broken,
                format!("{use_} needs it"),
                format!("install {program} with the package manager"),
            ),
        })
        .to_vec();
    findings.push(service(&env));
    let damaged = here.store.read(|db| crate::chats::CHATS.damaged(db)).await?;
    if !damaged.is_empty() {
        let detail = format!(
            "these chats in {} are damaged, and not listed: {}",
            here.home.store().display(),
            damaged.join(", ")
        );
        findings.push(problem(
            "store",
            Health::Broken,
            detail,
            "in a chat's folder, `tote adopt` finds its agent's own session",
        ));
    }
    for agent in config.agent_names().iter().filter_map(|name| config.agent(name).ok()) {
        let mut finding = agent_works(here, &agent, request.env.clone()).await;
        if finding.health == Health::Absent && agent.name == config.default_agent {
            finding.health = Health::Broken;
        }
        findings.push(finding);
    }
    let links = if caller.is_link() { Vec::new() } else { caller.links.all() };
    findings.extend(join_all(links.iter().map(reach)).await);
    Ok(findings)
}

fn service(env: &Env) -> Finding {
    let file = platform::service_file(env);
    match platform::linger_advice(env) {
        _ if !file.exists() => problem(
            "service",
            Health::Absent,
            "after a reboot, cut turns wait for the next command",
            "run `tote daemon install`",
        ),
        Some(advice) => problem("service", Health::Broken, file.display(), advice),
        None => fine("service", file.display()),
    }
}

async fn agent_works(here: &Here, agent: &Agent, client: Option<Env>) -> Finding {
    let id = random_id();
    let env = here.agent_env(&id, agent, client).await;
    if let Err(failure) = agent.check_programs(Host::Acp, &env) {
        return failed(&agent.name, Health::Absent, failure.into());
    }
    match here.preflight(&id, agent, &env).await {
        Ok(host) => {
            here.dismiss(host).await;
            fine(&agent.name, "starts, and is signed in")
        }
        Err(error) => failed(
            &agent.name,
            if error.message.contains("not signed in") {
                Health::SignedOut
            } else {
                Health::Broken
            },
            error,
        ),
    }
}

async fn reach(link: &Arc<Link>) -> Finding {
    let name = link.name();
    match link.connect().await {
        Ok((_, far)) if far.version == env!("CARGO_PKG_VERSION") => {
            fine(&name, format!("{}, tote {}", far.hostname, far.version))
        }
        Ok((_, far)) => problem(
            &name,
            Health::Broken,
            format!("it runs tote {}", far.version),
            format!("run `tote machine setup {name}`"),
        ),
        Err(error) => failed(&name, Health::Broken, error),
    }
}

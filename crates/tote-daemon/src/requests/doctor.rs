//! Checking that a machine has what chats need, with a fix for each thing that it lacks.

use futures_util::future::{OptionFuture, join_all};
use std::sync::Arc;
use tote_agents::Agent;
use tote_agents::env::Env;
use tote_core::Host;
use tote_rpc::api::{self, Finding, HERE, Health, Pool};
use tote_rpc::{Context, Error, Reason, Result};

use crate::chats::Here;
use crate::links::Link;
use crate::pools::Pools;
use crate::replicas::push_access::push_access;
use crate::route::Caller;
use crate::{platform, random_id};

fn failed(subject: impl ToString, health: Health, error: Error) -> Finding {
    let error = platform::explained(error);
    Finding::problem(
        subject,
        health,
        &error.message,
        error.hint.unwrap_or("see daemon.log in tote's folder".into()),
    )
}

pub(super) async fn examine(
    caller: &Caller,
    pools: &Arc<Pools>,
    request: api::Doctor,
) -> Result<Vec<Finding>> {
    let here = &caller.here;
    caller.links.remember_env(request.env.as_ref());
    if let Some(machine) = request.on.filter(|name| name.as_str() != HERE && !caller.is_link()) {
        // A pool is tried on a member that has no folder, and goes again at once.
        let member = match pools.named(&machine) {
            Some(pool) => match pools.member_for(&pool, "doctor".as_ref(), |_| ()).await {
                Ok(member) => Some(member),
                Err(error) => return Ok(vec![failed(machine, Health::Broken, error)]),
            },
            None => None,
        };
        let link = match &member {
            Some(member) => member.link.clone(),
            None => caller.links.named(machine.as_str())?,
        };
        let mut findings = vec![reach(here, &link).await];
        if let Ok(client) = link.client().await {
            let access = async { push_access(client.clone(), machine, request.cwd?, None).await };
            let (own, access) =
                tokio::join!(client.call(&api::Doctor { on: None, cwd: None, env: None }), access);
            findings.extend(own?.into_iter().chain(access));
        }
        // A member's first process does the service's work.
        let is_member = pools.pool_of(link.name().as_str()).is_some();
        findings.retain(|finding| !is_member || finding.subject != "service");
        if let Some(member) = member {
            drop(member);
            pools.settle(&link.name()).await;
        }
        return Ok(findings);
    }

    here.renew_env().await;
    let config = here.config.get();
    let env = request.env.clone().unwrap_or(Env::clone(&*here.env().await));
    let mut findings = super::tools::check_all(&env).await;
    if let Some(cwd) = request.cwd
        && let Err(error) = tokio::fs::read_dir(&cwd).await.context(cwd)
    {
        findings.push(failed("folder", Health::Broken, error));
    }
    let by_hand = "end such a script by hand";
    findings.extend(
        platform::blind_spot()
            .map(|what| Finding::problem("strays", Health::Absent, what, by_hand)),
    );
    if here.env().await.contains_key(tote_agents::env::NO_LOGIN_VARIABLE) {
        let detail = "the login shell gave no environment within 5 s, so agents lack its variables";
        let fix = "have its profile start no other program unless it has a terminal";
        findings.push(Finding::problem("shell", Health::Broken, detail, fix));
    }
    findings.push(service(&env));
    let damaged = here.store.read(|db| crate::chats::CHATS.damaged(db)).await?;
    if !damaged.is_empty() {
        let detail = format!(
            "these chats in {} are damaged, and not listed: {}",
            here.home.store().display(),
            damaged.join(", ")
        );
        findings.push(Finding::problem(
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
        let env = here.agent_env(&random_id(), &agent, request.env.clone()).await;
        finding.versions = agent.versions(&env, &agent.hosts()).await;
        findings.push(finding);
    }
    if !caller.is_link() {
        findings.extend(join_all(caller.links.all().iter().map(|link| reach(here, link))).await);
        findings.extend(join_all(pools.all().iter().map(|pool| check_pool(pools, pool))).await);
    }
    Ok(findings)
}

async fn check_pool(pools: &Pools, pool: &Pool) -> Finding {
    match pools.strays(pool).await {
        Ok(strays) if strays.is_empty() => {
            Finding::fine(&pool.name, format!("a pool of {}", pool.image))
        }
        Ok(strays) => Finding::problem(
            &pool.name,
            Health::Broken,
            format!(
                "these have this machine's label, and are not on record: {}",
                strays.join(", ")
            ),
            "see what each holds, then delete what has the label tote/name=NAME",
        ),
        Err(error) => failed(&pool.name, Health::Broken, error),
    }
}

fn service(env: &Env) -> Finding {
    let file = platform::service_file(env);
    match platform::linger_advice(env) {
        _ if !file.exists() => Finding::problem(
            "service",
            Health::Absent,
            "after a reboot, cut turns wait for the next command",
            "run `tote daemon install`",
        ),
        Some(advice) => Finding::problem("service", Health::Broken, file.display(), advice),
        None => Finding::fine("service", file.display()),
    }
}

async fn agent_works(here: &Here, agent: &Agent, client: Option<Env>) -> Finding {
    let id = random_id();
    let env = here.agent_env(&id, agent, client).await;
    if let Err(failure) = agent.check_programs(Host::Acp, &env) {
        return Finding {
            lacks_program: true,
            ..failed(&agent.name, Health::Absent, failure.into())
        };
    }
    match here.preflight(&id, agent, &env, &Default::default()).await {
        Ok(host) => {
            here.dismiss(host).await;
            let has_ui = agent.hosts().contains(&Host::Terminal)
                && agent.check_programs(Host::Terminal, &env).is_ok();
            match OptionFuture::from(has_ui.then(|| agent.check_ui(&env))).await {
                Some(Err(failure)) => failed(&agent.name, Health::SignedOut, failure.into()),
                Some(Ok(())) | None => Finding::fine(&agent.name, "starts, and is signed in"),
            }
        }
        Err(error) => failed(
            &agent.name,
            if error.is(Reason::SignedOut) { Health::SignedOut } else { Health::Broken },
            error,
        ),
    }
}

async fn reach(here: &Here, link: &Arc<Link>) -> Finding {
    let name = link.name();
    let ours = &here.build;
    match link.connect().await {
        Ok((_, far)) if (&far.version, &far.build) == (&ours.version, &ours.id) => {
            Finding::fine(&name, format!("{}, {}", far.hostname, far.build_words()))
        }
        Ok((_, far)) => Finding::problem(
            &name,
            // Builds of one version work together.
            if far.version == ours.version { Health::Absent } else { Health::Broken },
            format!("it runs {}, which is not this build", far.build_words()),
            format!("run `tote machine setup {name}`"),
        ),
        Err(error) => failed(&name, Health::Broken, error),
    }
}

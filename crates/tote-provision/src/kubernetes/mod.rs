//! Kubernetes, through the user's kubectl.

mod manifest;
mod readiness;

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, Instant};

use readiness::Readiness;
use serde_json::Value;
use tote_rpc::api::Kubernetes;
use tote_rpc::{Code, Context, Result};

use crate::engine::{NAME_LABEL, REQUEST_LIMIT, START_LIMIT};
use crate::process::{run, text_input};
use crate::{Engine, Instance};

const KINDS: &str = "statefulsets,persistentvolumeclaims";
const LOOK_EVERY: Duration = Duration::from_millis(150);
/// Most pods run before their events are worth asking for.
const READ_EVENTS_EVERY: Duration = Duration::from_secs(2);

/// Ours, with the user's template over it. kubectl merges them, by the cluster's own rules.
pub(crate) async fn pod(
    engine: &Engine,
    settings: &Kubernetes,
    instance: &Instance,
) -> Result<Value> {
    let ours = manifest::pod(&engine.pool.image, settings, instance);
    let Some(template) = &settings.template else { return Ok(ours) };
    let mut file = tempfile::NamedTempFile::new().context("a temporary file")?;
    file.write_all(template.as_bytes()).context("a temporary file")?;
    let mut patch = engine.command(&["patch", "--local", "--filename=-", "--output=json"]);
    patch.arg("--patch-file").arg(file.path());
    let merged =
        run(patch, text_input(ours.to_string())?, REQUEST_LIMIT).await.map_err(|error| {
            Code::Config
                .error(format!("the template cannot be used: {error}"))
                .hint("it is a partial Pod in YAML or JSON, whose container is named `tote`")
        })?;
    serde_json::from_str(&merged.out).context("kubectl's answer")
}

pub(crate) async fn start(
    engine: &Engine,
    settings: &Kubernetes,
    instance: &Instance,
    report: impl Fn(String),
) -> Result<()> {
    let own_label = format!("--selector={NAME_LABEL}={}", instance.name());
    // `get` says plainly that a login has lapsed, where `create` would blame the objects.
    let (pod, _) =
        tokio::try_join!(pod(engine, settings, instance), get(engine, "pods", &own_label))?;
    let objects = manifest::objects(&pod, settings, instance);
    let create = engine.command(&["create", "--filename=-"]);
    run(create, text_input(objects.to_string())?, REQUEST_LIMIT).await?;

    let began = Instant::now();
    let mut events = Vec::new();
    let mut events_read = Instant::now();
    loop {
        if events_read.elapsed() > READ_EVENTS_EVERY {
            events = events_of(engine, instance).await?;
            events_read = Instant::now();
        }
        let pod = get(engine, "pods", &own_label).await?.pop();
        match readiness::judge(pod.as_ref(), &events, began.elapsed()) {
            Readiness::Running => return Ok(()),
            Readiness::Refused(why) => return Err(Code::Refused.error(why)),
            Readiness::Waiting(why) if began.elapsed() > START_LIMIT => {
                return Err(Code::Refused.error(format!("it is not running after 15 min: {why}")));
            }
            Readiness::Waiting(why) => report(why),
        }
        tokio::time::sleep(LOOK_EVERY.max(began.elapsed() / 20)).await;
    }
}

/// The controller and the claim have the instance's name.
async fn events_of(engine: &Engine, instance: &Instance) -> Result<Vec<Value>> {
    let about = async |name: &str| {
        get(engine, "events", &format!("--field-selector=involvedObject.name={name}")).await
    };
    Ok([about(instance.name()).await?, about(&pod_name(instance)).await?].concat())
}

async fn get(engine: &Engine, kinds: &str, selector: &str) -> Result<Vec<Value>> {
    let list = engine.request(&["get", kinds, selector, "--output=json"]).await?;
    let mut list: Value = serde_json::from_str(&list).context("kubectl's answer")?;
    serde_json::from_value(list["items"].take()).context("kubectl's answer")
}

/// The cluster ends the pod and frees the volume by itself.
pub(crate) async fn remove(engine: &Engine, instance: &Instance) -> Result<()> {
    let delete = ["delete", KINDS, instance.name(), "--ignore-not-found", "--wait=false"];
    engine.request(&delete).await.map(drop)
}

pub(crate) async fn list(engine: &Engine, label: &str) -> Result<Vec<String>> {
    let objects = get(engine, KINDS, &format!("--selector={label}")).await?;
    let staying = objects
        .iter()
        .map(|object| &object["metadata"])
        .filter(|metadata| metadata["deletionTimestamp"].is_null());
    let names: BTreeSet<&str> = staying.filter_map(|metadata| metadata["name"].as_str()).collect();
    Ok(names.into_iter().map(String::from).collect())
}

pub(crate) fn exec(instance: &Instance) -> Vec<String> {
    ["exec", "--stdin", &pod_name(instance), "--container", manifest::CONTAINER, "--"]
        .map(String::from)
        .into()
}

fn pod_name(instance: &Instance) -> String {
    format!("{}-0", instance.name())
}

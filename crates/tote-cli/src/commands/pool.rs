//! The flags that describe a pool, and what is said of its members.

use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;
use tote_agents::env::{self, Env};
use tote_core::Name;
use tote_rpc::api::{self, HERE, Kubernetes, Pool, PoolKind, Prebuilt};
use tote_rpc::{Code, Context, Result};

use crate::connection::Tote;
use crate::output::warn;

const DEFAULT_STORAGE: &str = "20Gi";
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;
/// They say where an engine is. A pool keeps them, so that another shell finds the same members.
const ENGINE_VARIABLES: &[&str] =
    &["DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION"];

#[derive(Args)]
#[command(next_help_heading = "A pool, in which each folder gets a container or a pod")]
pub(crate) struct PoolFlags {
    /// Run this image with Docker or Podman
    #[arg(long, value_name = "IMAGE", group = "way")]
    container: Option<String>,
    /// [default: docker if it answers, else podman]
    #[arg(long, value_name = "PROGRAM", requires = "container")]
    engine: Option<String>,
    /// Run this image with your kubectl
    #[arg(long, value_name = "IMAGE", group = "way")]
    kubernetes: Option<String>,
    /// [default: the current one, which the pool then keeps]
    #[arg(long, requires = "kubernetes")]
    context: Option<String>,
    /// [default: the context's]
    #[arg(long, requires = "kubernetes")]
    namespace: Option<String>,
    /// A partial Pod that is merged over tote's; its container is named tote
    #[arg(long, value_name = "FILE", requires = "kubernetes")]
    template: Option<PathBuf>,
    /// The size of each pod's home volume; with none, its work is lost with the pod [default: 20Gi]
    #[arg(long, value_name = "SIZE|none", requires = "kubernetes")]
    storage: Option<String>,
    /// [default: the cluster's]
    #[arg(long, value_name = "CLASS", requires = "kubernetes")]
    storage_class: Option<String>,
}

impl PoolFlags {
    /// None if the flags describe no pool. `options` are for `docker run`.
    pub(super) fn pool(
        self,
        name: Name,
        options: &[String],
        prebuilt: Option<Prebuilt>,
    ) -> Result<Option<Pool>> {
        let env = env::current();
        let (image, program, kind) = if let Some(image) = self.container {
            let program = container_engine(self.engine.as_deref(), &env)?;
            (image, program, PoolKind::Container { options: options.to_vec() })
        } else if let Some(image) = self.kubernetes {
            let size = self.storage.unwrap_or(DEFAULT_STORAGE.into());
            let settings = Kubernetes {
                template: self.template.as_deref().map(read_template).transpose()?,
                storage: Some(size).filter(|size| !size.eq_ignore_ascii_case("none")),
                storage_class: self.storage_class,
            };
            (image, kubectl(self.context, self.namespace, &env)?, PoolKind::Kubernetes(settings))
        } else {
            return Ok(None);
        };
        Ok(Some(Pool { name, image, program, kind, prebuilt }))
    }
}

/// The words that run `program` as this shell would.
fn pinned(program: &str, variables: &[&str], env: &Env) -> Result<Vec<String>> {
    let missing = || {
        Code::Usage
            .error(format!("{program} is not on the PATH"))
            .hint("install it, and repeat this")
    };
    let path =
        std::path::absolute(env::find(program, env).ok_or_else(missing)?).context(program)?;
    let (set, unset): (Vec<&str>, Vec<&str>) =
        variables.iter().partition(|name| env.contains_key(**name));
    let mut words = vec!["env".to_owned()];
    words.extend(unset.iter().flat_map(|name| ["-u".into(), (*name).into()]));
    words.extend(set.iter().map(|name| format!("{name}={}", env[*name])));
    words.push(path.to_string_lossy().into());
    Ok(words)
}

/// What it printed, if it succeeded.
fn answer(program: &[String], arguments: &[&str]) -> Option<String> {
    let output = Command::new(&program[0]).args(&program[1..]).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
}

fn container_engine(chosen: Option<&str>, env: &Env) -> Result<Vec<String>> {
    let engine = |program| pinned(program, ENGINE_VARIABLES, env);
    if let Some(program) = chosen {
        return engine(program);
    }
    match (engine("docker"), engine("podman")) {
        (Ok(docker), Ok(podman)) if answer(&docker, &["ps", "--quiet"]).is_none() => Ok(podman),
        (Ok(engine), _) | (_, Ok(engine)) => Ok(engine),
        (Err(_), Err(_)) => Err(Code::Usage
            .error("neither docker nor podman is on the PATH")
            .hint("install one, or name another with --engine")),
    }
}

fn kubectl(context: Option<String>, namespace: Option<String>, env: &Env) -> Result<Vec<String>> {
    let mut words = pinned("kubectl", &["KUBECONFIG"], env)?;
    // Inside a cluster there may be neither.
    let context = context.or_else(|| answer(&words, &["config", "current-context"]));
    words.extend(context.map(|context| format!("--context={context}")));
    let of_context = ["config", "view", "--minify", "--output=jsonpath={..namespace}"];
    let namespace = namespace.or_else(|| answer(&words, &of_context));
    let namespace = namespace.map(|name| if name.is_empty() { "default".into() } else { name });
    words.extend(namespace.map(|namespace| format!("--namespace={namespace}")));
    Ok(words)
}

fn read_template(path: &Path) -> Result<String> {
    let unusable = |why: &dyn std::fmt::Display| {
        Code::Usage
            .error(format!("--template {}: {why}", path.display()))
            .hint("give a partial Pod, as YAML or JSON in UTF-8")
    };
    if path.metadata().is_ok_and(|meta| meta.len() > MAX_TEMPLATE_BYTES) {
        return Err(unusable(&"it is larger than 1 MiB"));
    }
    let text = std::fs::read_to_string(path).map_err(|cause| unusable(&cause))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// A chat has left this machine, or been deleted on it. If it is a pool's, it goes now, or the user
/// hears why not.
pub(super) async fn after_leaving(tote: &Tote, machine: &str) {
    let Some(machine) = machine.parse::<Name>().ok().filter(|_| machine != HERE) else { return };
    let settle = api::PoolSettle { machine: machine.clone() };
    if let Ok(Some(why)) = tote.call(&settle).await
        && !tote.json
    {
        warn(format_args!(
            "{machine} stays, because {why}. `tote new NAME --on {machine}` gives you a chat \
             there, and `tote machine rm {machine} --force` deletes it"
        ));
    }
}

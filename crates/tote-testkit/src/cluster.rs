//! A namespace in the Kubernetes that `scripts/cluster` starts, as an administrator would set it
//! up.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::{Machine, Run, quoted, top};

/// Where pods and containers reach the test.
pub const NODE_ADDRESS: &str = "10.77.0.1";
pub const IMAGE: &str = "localhost/agents:test";
const VOLUMES: usize = 12;

/// It enforces the `restricted` level, and its user has only the role that tote ships.
pub struct Namespace {
    name: String,
    cluster: PathBuf,
}

impl Namespace {
    /// Gives the laptop kubectl, a login, and `~/pod.json`, a template that brings its Claude Code
    /// settings.
    pub fn for_user_of(laptop: &mut Machine) -> Namespace {
        let cluster = std::env::var("TOTE_TEST_CLUSTER").expect("run this under scripts/cluster");
        let name = format!("test-{}", fastrand::u32(..));
        let namespace = Namespace { name, cluster: cluster.into() };
        let Namespace { name, cluster } = &namespace;
        namespace.admin(&format!("create namespace {name}"));
        namespace.admin(&format!(
            "label namespace {name} pod-security.kubernetes.io/enforce=restricted"
        ));
        namespace.admin(&format!("create -f {}", quoted(top().join("deploy/role.yaml"))));
        namespace.admin("create serviceaccount user");
        namespace
            .admin(&format!("create rolebinding user --role tote --serviceaccount {name}:user"));
        namespace.create((0..VOLUMES).map(|number| namespace.volume(number)).collect());
        namespace.create(vec![
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "keys"},
                "stringData": laptop.claude_variables(),
            }),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "home"},
            "data": {
                "state": laptop.read("~/.claude.json"),
                "settings": laptop.read("~/.claude/settings.json"),
            }}),
        ]);

        let files = json!([
            {"key": "state", "path": ".claude.json"},
            {"key": "settings", "path": ".claude/settings.json"},
        ]);
        let template = json!({"spec": {
            "containers": [{
                "name": "tote",
                "envFrom": [{"secretRef": {"name": "keys"}}],
                "volumeMounts": [{"name": "skeleton", "mountPath": "/etc/skel"}],
            }],
            "volumes": [{"name": "skeleton", "configMap": {"name": "home", "items": files}}],
        }});
        laptop.write("~/pod.json", template.to_string());
        let mut login: Value =
            serde_json::from_slice(&fs::read(cluster.join("admin")).unwrap()).unwrap();
        login["users"][0]["user"]["token"] = namespace.admin("create token user").trim().into();
        login["contexts"][0]["context"]["namespace"] = name.as_str().into();
        laptop.write("~/.kube/config", login.to_string());
        std::os::unix::fs::symlink(kubectl(), laptop.path("~/.local/bin/kubectl")).unwrap();
        namespace
    }

    fn volume(&self, number: usize) -> Value {
        let name = format!("{}-{number}", self.name);
        let folder = self.cluster.join(&name);
        fs::create_dir(&folder).unwrap();
        let node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["node"]});
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
            "capacity": {"storage": "20Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": folder},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
        }})
    }

    #[track_caller]
    pub fn create(&self, objects: Vec<Value>) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fs::write(&file, list.to_string()).unwrap();
        self.admin(&format!("create -f {}", quoted(file.path())));
    }

    /// Runs kubectl with every right. `line` is split as a shell would split it.
    #[track_caller]
    pub fn admin(&self, line: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{} --namespace {} {line}", quoted(kubectl()), self.name)]);
        shell.env_clear().env("HOME", &self.cluster).env("KUBECONFIG", self.cluster.join("admin"));
        let run = Run::of(shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        assert_eq!(run.code, 0, "kubectl {line}: {run:?}");
        run.stdout
    }

    /// Its controllers, pods and claims.
    pub fn objects(&self) -> Vec<String> {
        let names = self.admin("get statefulsets,pods,persistentvolumeclaims --output name");
        names.lines().map(String::from).collect()
    }
}

fn kubectl() -> PathBuf {
    top().join(".cache/kubernetes/bin/kubectl")
}

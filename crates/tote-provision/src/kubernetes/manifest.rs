//! The objects that make up one instance.

use serde_json::{Value, json};
use tote_rpc::api::Kubernetes;

use crate::engine::{FIRST_PROCESS, NAME_LABEL};
use crate::{Instance, with_path};

pub(super) const CONTAINER: &str = "tote";
const HOME: &str = "/home/tote";
const USER: u32 = 1000;

/// It meets the `restricted` level of pod security, and has no access to the cluster.
pub(super) fn pod(image: &str, settings: &Kubernetes, instance: &Instance) -> Value {
    let home = match settings.storage {
        Some(_) => json!({"name": "home", "persistentVolumeClaim": {"claimName": instance.name()}}),
        None => json!({"name": "home", "emptyDir": {}}),
    };
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": instance.name(), "labels": instance.labels()},
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": USER,
                "runAsGroup": USER,
                "fsGroup": USER,
                // Or each restart would change the mode of every file.
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": CONTAINER,
                "image": image,
                "command": ["sh", "-c", with_path(FIRST_PROCESS)],
                "workingDir": HOME,
                "env": [{"name": "HOME", "value": HOME}],
                "volumeMounts": [{"name": "home", "mountPath": HOME}],
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
            "volumes": [home],
        },
    })
}

/// ONE-OWNER: unlike a Deployment, a StatefulSet starts no pod while the last one may still run.
pub(super) fn objects(pod: &Value, settings: &Kubernetes, instance: &Instance) -> Value {
    let metadata = json!({"name": instance.name(), "labels": instance.labels()});
    let claim = settings.storage.as_ref().map(|size| {
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": metadata,
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": settings.storage_class,
                "resources": {"requests": {"storage": size}},
            },
        })
    });
    let of_pod = &pod["metadata"];
    let controller = json!({
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "metadata": metadata,
        "spec": {
            "replicas": 1,
            "serviceName": instance.name(),
            "selector": {"matchLabels": {NAME_LABEL: instance.name()}},
            "template": {
                "metadata": {"labels": of_pod["labels"], "annotations": of_pod["annotations"]},
                "spec": pod["spec"],
            },
        },
    });
    let items: Vec<Value> = claim.into_iter().chain([controller]).collect();
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

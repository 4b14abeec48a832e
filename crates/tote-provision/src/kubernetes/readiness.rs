//! Whether a pod runs, may yet run or will not, in the cluster's own words.

use std::time::Duration;

use serde_json::Value;

use super::manifest::CONTAINER;

/// For an autoscaler or a provisioner to say that it is at work. They look about every 10 s.
const GRACE: Duration = Duration::from_secs(20);
/// Why a container waits, if it will do so until someone mends the pool.
const HOPELESS: [&str; 8] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
    "CrashLoopBackOff",
];
/// Events of the cluster autoscaler and of Karpenter.
const ADDING_A_NODE: [&str; 2] = ["TriggeredScaleUp", "Nominated"];
const MAKING_A_VOLUME: [&str; 2] = ["Provisioning", "ExternalProvisioning"];

#[derive(Debug, PartialEq)]
pub(super) enum Readiness {
    Running,
    Waiting(String),
    Refused(String),
}

pub(super) fn judge(pod: Option<&Value>, events: &[Value], waited: Duration) -> Readiness {
    let event = |reasons: &[&str]| events.iter().rfind(|event| has_reason(event, reasons));
    let Some(status) = pod.map(|pod| &pod["status"]) else {
        return match event(&["FailedCreate"]) {
            Some(failure) => Readiness::Refused(words(failure)),
            None => Readiness::Waiting("the pod is being created".into()),
        };
    };
    let containers =
        || items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    let waits = || containers().map(|container| &container["state"]["waiting"]);
    let unscheduled =
        items(&status["conditions"]).find(|condition| has_reason(condition, &["Unschedulable"]));
    let unmountable = event(&["FailedMount"]).filter(|event| words(event).ends_with("not found"));

    if containers().any(|one| one["name"] == CONTAINER && one["state"]["running"].is_object()) {
        Readiness::Running
    } else if let Some(wait) = waits().find(|wait| has_reason(wait, &HOPELESS)) {
        Readiness::Refused(words(wait))
    } else if let Some(obstacle) = unscheduled.or(unmountable) {
        let of_claim = event(&["ProvisioningFailed", "FailedBinding"]);
        let why: Vec<String> = [obstacle].into_iter().chain(of_claim).map(words).collect();
        let awaits_volume =
            event(&MAKING_A_VOLUME).is_some() && event(&["ProvisioningSucceeded"]).is_none();
        let may_pass = unscheduled.is_some() && (awaits_volume || event(&ADDING_A_NODE).is_some());
        match waited < GRACE || may_pass {
            true => Readiness::Waiting(why.join("; ")),
            false => Readiness::Refused(why.join("; ")),
        }
    } else {
        let latest = events.last().or_else(|| waits().find(|wait| wait.is_object()));
        Readiness::Waiting(latest.map_or("the pod is starting".into(), words))
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn has_reason(object: &Value, reasons: &[&str]) -> bool {
    reasons.iter().any(|reason| object["reason"] == *reason)
}

fn words(object: &Value) -> String {
    let parts = ["reason", "message"].map(|field| object[field].as_str());
    parts.into_iter().flatten().collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn said(reason: &str, message: &str) -> Value {
        json!({"reason": reason, "message": message})
    }

    #[test]
    fn a_pod_with_no_node_is_waited_for_only_while_the_cluster_makes_room() {
        let pod = json!({"status": {"conditions": [said("Unschedulable", "Insufficient cpu")]}});
        let why = || "Unschedulable: Insufficient cpu".to_owned();
        let growing = [said("TriggeredScaleUp", "one more node")];
        assert_eq!(judge(Some(&pod), &[], Duration::ZERO), Readiness::Waiting(why()));
        assert_eq!(judge(Some(&pod), &[], GRACE), Readiness::Refused(why()));
        assert_eq!(judge(Some(&pod), &growing, GRACE * 9), Readiness::Waiting(why()));
        let volume = [said("Provisioning", ""), said("ProvisioningSucceeded", "")];
        assert_eq!(judge(Some(&pod), &volume[..1], GRACE), Readiness::Waiting(why()));
        assert_eq!(judge(Some(&pod), &volume, GRACE), Readiness::Refused(why()));
    }

    #[test]
    fn a_sidecar_that_runs_does_not_stand_for_a_container_that_cannot() {
        let pod = json!({"status": {"containerStatuses": [
            {"name": "proxy", "state": {"running": {}}},
            {"name": "tote", "state": {"waiting": said("ErrImagePull", "no such image")}},
        ]}});
        let refusal = Readiness::Refused("ErrImagePull: no such image".into());
        assert_eq!(judge(Some(&pod), &[], Duration::ZERO), refusal);
    }
}

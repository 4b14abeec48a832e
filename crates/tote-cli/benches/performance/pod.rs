//! A move into a new pod, beside the start of such a pod alone. It needs `scripts/cluster`.

use std::time::Instant;

use serde_json::Value;
use tote_testkit::{IMAGE, Model, NODE_ADDRESS, Namespace, until};

use crate::{await_closely, machine, median, ms, row, timed};

pub(crate) fn move_into_a_new_pod() {
    let (model, mut laptop) = (Model::start_at(NODE_ADDRESS), machine("laptop"));
    laptop.install("claude", &model);
    laptop.sh("echo a > a; git init -q; git add .; git commit -qm first");
    let namespace = Namespace::for_user_of(&mut laptop);
    laptop.tote(&format!("machine add pods --kubernetes {IMAGE} --template ~/pod.json"));
    laptop.tote("new c --agent claude --policy all");
    let await_empty = || until("the namespace to be empty", || namespace.objects().is_empty());

    let one_run = |number: usize| {
        let prompt = format!("stream: turn-{number}");
        laptop.queue("c", &format!("p{number}"), &prompt);
        until("the turn", || model.turns_with(&prompt).len() == 1);
        let began = Instant::now();
        laptop.tote("move c pods");
        await_closely(|| model.turns_with(&prompt).len() == 2);
        let moved = ms(model.turns_with(&prompt)[1].at - began);
        let made = namespace.admin("get persistentvolumeclaims,statefulsets --output json");
        laptop.sh("tote wait c; tote move c here");
        await_empty();

        let objects = as_new(serde_json::from_str(&made).unwrap());
        let alone = timed(|| {
            namespace.create(objects);
            namespace.admin("rollout status statefulset")
        });
        namespace.admin("delete statefulsets,persistentvolumeclaims --all");
        await_empty();
        [moved, alone]
    };
    let runs: Vec<[f64; 2]> = (0..5).map(one_run).collect();
    let [moved, alone] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
    let work = "From `move` to Claude Code's turn going on in a new pod";
    row(work, moved, alone + 3000.0, "ms", format!("the pod alone starts in {alone:.0} ms"));
}

/// Without what the cluster has filled in.
fn as_new(mut list: Value) -> Vec<Value> {
    let mut objects: Vec<Value> = serde_json::from_value(list["items"].take()).unwrap();
    for object in &mut objects {
        object["metadata"] = serde_json::json!({"name": object["metadata"]["name"]});
        object["spec"].as_object_mut().unwrap().remove("volumeName");
    }
    objects
}

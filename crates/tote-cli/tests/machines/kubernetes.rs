use serde_json::{Value, json};
use tote_testkit::{IMAGE, Machine, Model, Namespace, until};

use crate::{assert_has, finish_and_fetch, laptop, model, start_turn};

fn with_pool(model: &Model, flags: &str) -> (Machine, Namespace) {
    let mut laptop = laptop(model);
    let namespace = Namespace::for_user_of(&mut laptop);
    laptop.tote(&format!("machine add pods --kubernetes {IMAGE} --template ~/pod.json {flags}"));
    (laptop, namespace)
}

fn await_nothing_left(laptop: &Machine, namespace: &Namespace) {
    until("the namespace to be empty", || namespace.objects().is_empty());
    assert_eq!(laptop.tote("machine ls").as_array().unwrap().len(), 1);
}

fn a_turn_moves_into_a_pod_outlives_its_deletion_and_comes_home(host: &str) {
    let model = model();
    let (laptop, namespace) = with_pool(&model, "");
    start_turn(&laptop, host);
    let moved = laptop.tote("move c pods --interrupt");
    assert_eq!([&moved["machine"], &moved["cwd"]], ["pods-project", "/home/tote/project"]);
    let pod = namespace.admin("get pods --output name").trim().to_owned();
    let visits = || namespace.admin(&format!("exec {pod} -- cat project/visited")).lines().count();
    until("the tool to run there", || visits() == 2);
    assert_eq!(laptop.run("exec c -- id -u").stdout, "1000\n");

    // With the lid shut.
    laptop.tote("daemon stop");
    namespace.admin(&format!("delete {pod}"));
    namespace.admin(&format!("wait {pod} --for create --timeout 2m"));
    namespace.admin(&format!("wait {pod} --for condition=Ready --timeout 2m"));
    until("the tool to run in the new pod", || visits() == 3);

    finish_and_fetch(&laptop, &model);
    await_nothing_left(&laptop, &namespace);
}

#[test]
fn an_acp_turn_moves_into_a_pod_outlives_its_deletion_and_comes_home() {
    a_turn_moves_into_a_pod_outlives_its_deletion_and_comes_home("");
}

#[test]
fn a_terminal_turn_moves_into_a_pod_outlives_its_deletion_and_comes_home() {
    a_turn_moves_into_a_pod_outlives_its_deletion_and_comes_home("--terminal");
}

#[test]
fn a_pods_ui_and_ports_are_reached_from_the_laptop() {
    let model = model();
    let (laptop, namespace) = with_pool(&model, "");
    laptop.write(
        "serve.js",
        "require('http').createServer((_, to) => to.end('from the pod')).listen(4567, 'localhost')",
    );
    laptop.tote("new c --agent claude --policy all --terminal --on pods");
    laptop.ask("c", "run: nohup node serve.js >/dev/null 2>&1 &\nsay: it is serving");
    laptop.terminal((100, 30), "tote attach c").await_text("it is serving");

    let mut ports = laptop.spawn("ports c 4567");
    let fetch = "node -e \"fetch('http://127.0.0.1:4567').then(r => r.text()).then(console.log, \
                 () => {})\"";
    until("the page", || laptop.sh(fetch) == "from the pod\n");
    ports.kill().unwrap();
    ports.wait().unwrap();
    laptop.tote("rm c");
    await_nothing_left(&laptop, &namespace);
}

#[test]
fn a_pod_takes_over_as_a_standby() {
    let model = model();
    let (laptop, namespace) = with_pool(&model, "");
    laptop.configure("standby.takeover_after = '10s'\nstandby.come_home = false");
    start_turn(&laptop, "");
    laptop.tote("standby c pods");
    laptop.await_cover("c");
    let pod = namespace.admin("get pods --output name").trim().to_owned();
    let stopped = laptop.sleep();
    until("the takeover", || namespace.admin(&format!("exec {pod} -- ls -a")).contains(".waiting"));
    laptop.wake(stopped);
    laptop.await_owner("c", "pods-project");

    finish_and_fetch(&laptop, &model);
    laptop.tote("standby c off");
    await_nothing_left(&laptop, &namespace);
}

#[test]
fn ten_chats_go_to_ten_pods_with_one_command() {
    let model = model();
    let (laptop, namespace) = with_pool(&model, "");
    let chats: Vec<String> = (0..10).map(|number| format!("c{number}")).collect();
    for chat in &chats {
        laptop.tote(&format!("new {chat} --agent claude --policy all --worktree"));
    }
    let moved = laptop.tote(&format!("move {} pods", chats.join(",")));
    assert_eq!(moved.as_array().unwrap().len(), 10);
    assert_eq!(namespace.admin("get pods --output name").lines().count(), 10);
    for chat in &chats {
        laptop.ask(chat, "run: hostname > where\nsay: done");
    }
    laptop.tote("move --all here");
    let hosts = laptop.sh("cat ../project-c*/where | sort -u");
    assert_eq!(hosts.lines().filter(|host| host.starts_with("tote-project-c")).count(), 10);
    await_nothing_left(&laptop, &namespace);
}

#[test]
fn what_the_cluster_refuses_is_said_in_its_words_before_the_cut_and_leaves_nothing() {
    let model = model();
    let (laptop, namespace) = with_pool(&model, "");
    start_turn(&laptop, "");
    let refusal = |words: &str| {
        assert_has(laptop.fails(1, "move c pods --interrupt")["message"].as_str().unwrap(), words);
        assert_eq!(laptop.tote("show c")["turn"], "p");
        await_nothing_left(&laptop, &namespace);
    };
    let with_container = |mut container: Value| {
        container["name"] = "tote".into();
        laptop.write("~/other.json", json!({"spec": {"containers": [container]}}).to_string());
        laptop.tote(&format!("machine add pods --kubernetes {IMAGE} --template ~/other.json"));
    };

    with_container(json!({"image": "localhost/missing:test"}));
    refusal("failed to pull and unpack image \"localhost/missing:test\"");
    with_container(json!({"resources": {"requests": {"cpu": "900"}}}));
    refusal("1 Insufficient cpu");
    with_container(json!({"envFrom": [{"secretRef": {"name": "none"}}]}));
    refusal("secret \"none\" not found");
    with_container(json!({"securityContext": {"runAsUser": 0}}));
    refusal("violates PodSecurity");

    with_container(json!({}));
    namespace.admin("create quota none --hard pods=0");
    until("the quota", || {
        namespace.admin("get quota none --output jsonpath={.status.hard}").contains("pods")
    });
    refusal("exceeded quota: none");
    namespace.admin("delete serviceaccount user");
    until("the login to lapse", || {
        laptop.sh("kubectl get pods 2>&1 || true").contains("Unauthorized")
    });
    refusal("You must be logged in to the server");
}

#[test]
fn a_template_is_read_as_people_save_it_and_a_pod_with_no_storage_is_said_to_be_throwaway() {
    let model = model();
    let (laptop, namespace) = with_pool(&model, "");
    let add = format!("machine add pods --kubernetes {IMAGE} --template ~/pod.yaml --storage NONE");
    laptop.write("~/pod.yaml", "spec: [");
    assert_has(&laptop.fails(2, &add)["message"], "the template cannot be used");
    let yaml =
        "spec:\n  containers:\n  - name: tote\n    envFrom:\n    - secretRef: {name: keys}\n";
    laptop.write("~/pod.yaml", format!("\u{feff}{}", yaml.replace('\n', "\r\n")));
    assert_has(laptop.run(&add).stderr, "takes its chats and files with it");

    laptop.tote("new c --agent claude --on pods");
    assert_has(laptop.ask("c", "say: it has its key"), "it has its key");
    assert_eq!(namespace.objects().len(), 2);
    laptop.tote("machine rm pods --force");
    until("the namespace to be empty", || namespace.objects().is_empty());
}

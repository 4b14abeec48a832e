//! The page: a client of the API, like any other.
//!
//! The token is the first part of every path. A cookie would be sent to every other port of the
//! same host, and by other sites' forms; a path is known only to whoever was given the address.

mod markdown;
mod once;
mod options;
mod view;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tote_core::Name;
use tote_rpc::{Client, Code, Context, Result, api, wire};

/// A prompt with all of its files.
const MAX_BODY_BYTES: usize = 32 << 20;
const MAX_NAME_BYTES: usize = 100;
/// What the page may ask of the daemon as it is. Adding machines is not among it.
const METHODS: [&str; 23] = [
    "account",
    "agents",
    "answer",
    "close",
    "keys",
    "last_move",
    "machine_list",
    "machine_names",
    "move",
    "move_progress",
    "new",
    "push_key",
    "push_subscribe",
    "push_unsubscribe",
    "queue",
    "reach",
    "remove",
    "review",
    "send",
    "set",
    "stop",
    "take_back",
    "wake",
];

/// Each with its name, its type and its bytes.
macro_rules! files {
    ($($kind:literal: $($name:literal)+;)+) => {
        &[$($(($name, $kind, include_bytes!(concat!("../page/", $name))),)+)+]
    };
}
type File = (&'static str, &'static str, &'static [u8]);
const FILES: &[File] = files! {
    "text/html; charset=utf-8": "index.html";
    "text/css; charset=utf-8": "style.css";
    "text/javascript; charset=utf-8": "app.js" "changes.js" "chat.js" "composer.js" "daemon.js"
        "dialogs.js" "follow.js" "list.js" "move.js" "notices.js" "parts.js" "request.js"
        "screen.js" "state.js" "transcript.js"
        "worker.js" "vendor/preact.js";
    "application/manifest+json": "manifest.json";
    "image/svg+xml": "icon.svg";
    "image/png": "icon.png";
};
/// Where a notice's link leads. They need no token, and hold nothing.
const PUBLIC_FILES: &[File] = files! {
    "text/html; charset=utf-8": "open.html";
    "text/javascript; charset=utf-8": "open.js";
};
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; manifest-src \
         'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

struct Site {
    daemon: Client,
    /// Hashes compare in constant time.
    token: blake3::Hash,
    hosts: Vec<String>,
    scenes: view::Scenes,
    answers: once::Answers,
}

/// Once `daemon` is closed, connections that browsers have kept open get nothing more.
pub async fn serve(listener: TcpListener, daemon: Client, token: String, hosts: Vec<String>) {
    let identity = daemon.call(&api::DaemonStatus {}).await;
    let scenes = view::Scenes::new(identity.ok().map(|identity| identity.hostname));
    let token = blake3::hash(token.as_bytes());
    let site = Arc::new(Site { daemon, token, hosts, scenes, answers: once::Answers::default() });
    let mut files = Router::new();
    for (folder, all) in [("/{token}/", FILES), ("/", PUBLIC_FILES)] {
        for (name, kind, bytes) in all {
            let path = format!("{folder}{}", name.trim_start_matches("index.html"));
            files =
                files.route(&path, get(async move || ([(header::CONTENT_TYPE, *kind)], *bytes)));
        }
    }
    let to_folder = async |Path(token): Path<String>| Redirect::temporary(&format!("/{token}/"));
    let router = files
        .route("/{token}", get(to_folder))
        .route("/{token}/api/{method}", post(call))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    let _ = axum::serve(
        listener,
        router.layer(middleware::from_fn_with_state(site.clone(), guard)).with_state(site),
    )
    .await;
}

impl Site {
    /// A name that someone else's DNS could point here is refused, and so is another site's script.
    fn is_own_origin(&self, headers: &HeaderMap) -> bool {
        let text =
            |name| headers.get(name).map(|value| value.to_str().unwrap_or_default().to_lowercase());
        let host = text(header::HOST).unwrap_or_default();
        let name = host
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u16>().is_ok())
            .map_or(&*host, |(name, _)| name);
        let known = name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name == "localhost"
            || name.ends_with(".ts.net")
            || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(name));
        known
            && text(header::ORIGIN)
                .is_none_or(|origin| origin.split_once("://").is_some_and(|(_, from)| from == host))
    }
}

async fn guard(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let token = request.uri().path().split('/').nth(1).unwrap_or_default();
    let is_public =
        PUBLIC_FILES.iter().any(|(name, ..)| request.uri().path().strip_prefix('/') == Some(name));
    if (blake3::hash(token.as_bytes()) != site.token && !is_public) || site.daemon.is_closed() {
        return (StatusCode::NOT_FOUND, [(header::CONNECTION, "close")]).into_response();
    } else if !site.is_own_origin(request.headers()) {
        return (
            StatusCode::FORBIDDEN,
            "tote does not answer under this name or to this site. `tote web --host NAME` adds a \
             name.",
        )
            .into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in &HEADERS {
        drop(response.headers_mut().insert(*name, HeaderValue::from_static(value)));
    }
    response
}

async fn call(
    State(site): State<Arc<Site>>,
    Path((_, method)): Path<(String, String)>,
    Json(params): Json<Value>,
) -> Json<Value> {
    Json(
        answer(&site, &method, params)
            .await
            .map_or_else(|error| json!({"error": error}), |result| json!({"result": result})),
    )
}

/// Turns what a person has typed or picked into what the API takes.
fn from_a_person(method: &str, params: &mut Value) -> Result<()> {
    let as_name = |words: &Value| json!(Name::like(words.as_str().unwrap_or_default()));
    let is_blank = |words: &Value| words.as_str().is_some_and(|words| words.trim().is_empty());
    let Some(params) = params.as_object_mut() else { return Ok(()) };
    if let Some(cwd) = params.get_mut("cwd").filter(|_| method == "new") {
        if is_blank(cwd) {
            return Err(Code::Usage.error("a chat needs a folder"));
        }
        *cwd = cwd.as_str().unwrap_or_default().trim().into();
    }
    if method == "new" && params.get("name").is_some_and(is_blank) {
        let folder = params.get("cwd").and_then(Value::as_str).unwrap_or_default();
        let name = folder
            .trim_end_matches('/')
            .rsplit('/')
            .next()
            .filter(|name| *name != "~")
            .unwrap_or("home");
        params.extend([("name".into(), name.into()), ("unique".into(), true.into())]);
    }
    if let Some(name) = params.get_mut("name") {
        let words = name.as_str().unwrap_or_default().trim();
        if !words.contains(char::is_alphanumeric) {
            return Err(Code::Usage.error("a chat needs a name with a letter or a digit"));
        }
        *name = json!(Name::like(&words[..words.floor_char_boundary(MAX_NAME_BYTES)]));
    }
    let files = params.get_mut("files").and_then(Value::as_array_mut).into_iter().flatten();
    for name in files.filter_map(|file| file.get_mut("name")) {
        *name = as_name(name);
    }
    if let Some((form, texts)) = params.get("form").zip(params.get("texts")) {
        let texts: Vec<String> = serde_json::from_value(texts.clone()).context("the answer")?;
        let content = tote_core::question::answer(form, &texts)
            .map_err(|problem| Code::Usage.error(problem))?;
        params.insert("content".into(), content);
    }
    Ok(())
}

async fn answer(site: &Site, method: &str, mut params: Value) -> Result<Value> {
    match method {
        "list" => {
            let mut chats = site.daemon.call(&api::List {}).await?;
            api::sort_for_people(&mut chats);
            Ok(chats.iter().map(view::with_words).collect())
        }
        "screen" => {
            let request: api::Screen = serde_json::from_value(params).context(method)?;
            let text = site.daemon.call(&request).await?;
            Ok(json!({"options": options::Options::on(&text).labels, "text": text}))
        }
        "choose" => {
            let choice = serde_json::from_value(params).context(method)?;
            options::choose(&site.daemon, choice).await.map(|()| Value::Null)
        }
        "view" => {
            site.scenes.view(&site.daemon, serde_json::from_value(params).context("view")?).await
        }
        _ if METHODS.contains(&method) => {
            from_a_person(method, &mut params)?;
            let id = params["requestId"].as_str().map(String::from);
            let asking = pass_on(site.daemon.clone(), format!("_tote/{method}"), params);
            match id {
                Some(id) => site.answers.once(id, asking).await,
                None => asking.await,
            }
        }
        _ => Err(Code::UnknownMethod.error("the page cannot do that")),
    }
}

async fn pass_on(daemon: Client, method: String, params: Value) -> Result<Value> {
    let answer = daemon.call_raw(&method, &wire::raw(&params)).await?;
    serde_json::from_str(answer.get()).context(method)
}

//! The page: a client of the API, like any other.
//!
//! The token is the first part of every path. A cookie would be sent to every other port of the same
//! host, and by other sites' forms; a path is known only to whoever was given the address.

mod markdown;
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
use tote_rpc::{Client, Code, Context, Result, api, wire};

/// A prompt with all of its files.
const MAX_BODY_BYTES: usize = 32 << 20;
/// What the page may ask of the daemon as it is. Adding machines is not among it.
const METHODS: [&str; 12] = [
    "agents",
    "answer",
    "close",
    "machine_list",
    "move",
    "move_progress",
    "new",
    "queue",
    "remove",
    "send",
    "set",
    "stop",
];
const FILES: [(&str, &str, &str); 7] = [
    ("", "text/html", include_str!("../page/index.html")),
    ("style.css", "text/css", include_str!("../page/style.css")),
    ("app.js", "text/javascript", include_str!("../page/app.js")),
    ("chat.js", "text/javascript", include_str!("../page/chat.js")),
    ("dialogs.js", "text/javascript", include_str!("../page/dialogs.js")),
    ("shared.js", "text/javascript", include_str!("../page/shared.js")),
    ("icon.svg", "image/svg+xml", include_str!("../page/icon.svg")),
];
const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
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
}

/// Once `daemon` is closed, connections that browsers have kept open get nothing more.
pub async fn serve(listener: TcpListener, daemon: Client, token: String, hosts: Vec<String>) {
    let site = Arc::new(Site {
        daemon,
        token: blake3::hash(token.as_bytes()),
        hosts,
        scenes: view::Scenes::default(),
    });
    let files = FILES.iter().fold(Router::new(), |router, (name, kind, text)| {
        router.route(
            &format!("/{{token}}/{name}"),
            get(async move || ([(header::CONTENT_TYPE, format!("{kind}; charset=utf-8"))], *text)),
        )
    });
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
    if blake3::hash(token.as_bytes()) != site.token || site.daemon.is_closed() {
        return (StatusCode::NOT_FOUND, [(header::CONNECTION, "close")]).into_response();
    } else if !site.is_own_origin(request.headers()) {
        return (StatusCode::FORBIDDEN, "tote does not answer under this name or to this site. `tote web --host NAME` adds a name.").into_response();
    }
    let mut response = next.run(request).await;
    HEADERS.iter().for_each(|(name, value)| {
        drop(response.headers_mut().insert(*name, HeaderValue::from_static(value)))
    });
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

async fn answer(site: &Site, method: &str, mut params: Value) -> Result<Value> {
    match method {
        "list" => {
            let mut chats = site.daemon.call(&api::List {}).await?;
            api::sort_for_people(&mut chats);
            let with_words = |chat: &api::ChatView| {
                let mut listed = json!(chat);
                listed["standbyInWords"] = json!(chat.standby_in_words());
                listed
            };
            Ok(chats.iter().map(with_words).collect())
        }
        "view" => {
            site.scenes.view(&site.daemon, serde_json::from_value(params).context("view")?).await
        }
        _ if METHODS.contains(&method) => {
            if let (Some(form), Ok(texts)) =
                (params.get("form"), serde_json::from_value::<Vec<String>>(params["texts"].clone()))
            {
                params["content"] = tote_core::question::answer(form, &texts)
                    .map_err(|problem| Code::Usage.error(problem))?;
            }
            serde_json::from_str(
                site.daemon.call_raw(&format!("_tote/{method}"), &wire::raw(&params)).await?.get(),
            )
            .context(method)
        }
        _ => Err(Code::UnknownMethod.error("the page cannot do that")),
    }
}

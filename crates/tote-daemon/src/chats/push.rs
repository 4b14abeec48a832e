//! Web Push: notices for the browsers that have asked for them on the page.
//!
//! A notice is encrypted for its browser (RFC 8291), and signed with this machine's key (RFC 8292).
//! `curl` posts it, with the machine's own certificates and proxy.

use std::process::Stdio;
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use futures_util::future::join_all;
use http::Uri;
use p256::ecdsa::signature::Signer;
use p256::ecdsa::{Signature, SigningKey};
use p256::elliptic_curve::rand_core::OsRng;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tote_agents::env::{self, Env};
use tote_rpc::api::PushSubscribe;
use tote_rpc::{Code, Context, Result};
use web_push_native::{Auth, WebPushBuilder};

use super::Here;
use crate::store::tables::Table;

const PUSH: Table<Push> = Table::named("services");
const KEY: &str = "push";

const MAX_SUBSCRIPTIONS: usize = 20;
const MAX_ENDPOINT_BYTES: usize = 4096;
const ANSWER_WAIT_SECONDS: &str = "20";
const SIGNATURE_LASTS: Duration = Duration::from_secs(12 * 3600);
/// A push service's words for a subscription that has ended.
const GONE: [&str; 2] = ["404", "410"];

#[derive(Clone, Serialize, Deserialize)]
struct Push {
    private_key: Vec<u8>,
    subscriptions: Vec<PushSubscribe>,
}

impl Push {
    fn new() -> Push {
        let private_key = SigningKey::random(&mut OsRng).to_bytes().to_vec();
        Push { private_key, subscriptions: Vec::new() }
    }

    fn key(&self) -> Result<SigningKey> {
        SigningKey::from_slice(&self.private_key).context("the key for notices")
    }
}

async fn change(here: &Here, change: impl FnOnce(&mut Push) + Send + 'static) -> Result<()> {
    let write = move |db: &_| {
        let mut push = PUSH.get(db, KEY)?.unwrap_or_else(Push::new);
        change(&mut push);
        PUSH.put(db, KEY, &push)
    };
    here.store.write(write).await
}

async fn stored(here: &Here) -> Option<Push> {
    here.store.read(|db| PUSH.get(db, KEY)).await.ok()?
}

fn public_part(key: &SigningKey) -> String {
    BASE64.encode(key.verifying_key().to_encoded_point(false))
}

pub(crate) async fn public_key(here: &Here) -> Result<String> {
    change(here, |_| ()).await?;
    let push =
        stored(here).await.ok_or("it has just been replaced").context("the key for notices")?;
    Ok(public_part(&push.key()?))
}

/// Past the limit, the oldest goes.
pub(crate) async fn subscribe(here: &Here, new: PushSubscribe) -> Result<()> {
    recipient(&new)?;
    if env::find("curl", &*here.env().await).is_none() {
        return Err(Code::Refused
            .error(format!("{} lacks curl, with which notices are sent", here.hostname))
            .hint("install it with the package manager there"));
    }
    let add = |push: &mut Push| {
        push.subscriptions.retain(|old| old.endpoint != new.endpoint);
        push.subscriptions.insert(0, new);
        push.subscriptions.truncate(MAX_SUBSCRIPTIONS);
    };
    change(here, add).await
}

pub(crate) async fn unsubscribe(here: &Here, endpoint: String) -> Result<()> {
    let remove = move |push: &mut Push| push.subscriptions.retain(|old| old.endpoint != endpoint);
    change(here, remove).await
}

/// With the key, so that no browser takes its old subscription for a live one.
pub(crate) async fn forget_all(here: &Here) -> Result<()> {
    here.store.write(|db| PUSH.delete(db, KEY)).await
}

pub(super) async fn has_subscribers(here: &Here) -> bool {
    stored(here).await.is_some_and(|push| !push.subscriptions.is_empty())
}

/// To all at once, so that a slow service holds up no other.
pub(super) async fn send(here: &Here, notice: Value) {
    let Some(push) = stored(here).await else { return };
    let env = here.env().await;
    let send_to =
        async |subscription: &PushSubscribe| match post(&push, subscription, &notice, &env).await {
            Ok(status) if GONE.contains(&&*status) => {
                let _ = unsubscribe(here, subscription.endpoint.clone()).await;
            }
            Ok(status) if status.starts_with('2') => {}
            outcome => tracing::warn!("a push service did not take a notice: {outcome:?}"),
        };
    join_all(push.subscriptions.iter().map(send_to)).await;
}

fn recipient(subscription: &PushSubscribe) -> Result<WebPushBuilder> {
    let PushSubscribe { endpoint, keys, .. } = subscription;
    let decoded = |key: &str| BASE64.decode(key.trim_end_matches('=')).ok();
    let build = || {
        let address: Uri =
            endpoint.parse().ok().filter(|_| endpoint.len() <= MAX_ENDPOINT_BYTES)?;
        let key = p256::PublicKey::from_sec1_bytes(&decoded(&keys.p256dh)?).ok()?;
        let auth = Auth::from_exact_iter(decoded(&keys.auth)?)?;
        (address.scheme_str() == Some("https")).then(|| WebPushBuilder::new(address, key, auth))
    };
    build().ok_or_else(|| {
        Code::Usage.error("a subscription needs an https:// endpoint, and a browser's keys")
    })
}

fn authorization(key: &SigningKey, endpoint: &Uri, contact: Option<&String>) -> String {
    let expiry = (SystemTime::now() + SIGNATURE_LASTS).duration_since(SystemTime::UNIX_EPOCH);
    let mut claims = json!({
        "aud": format!("https://{}", endpoint.authority().map_or("", |host| host.as_str())),
        "exp": expiry.unwrap_or_default().as_secs(),
    });
    if let Some(contact) = contact.filter(|origin| origin.starts_with("https://")) {
        claims["sub"] = contact.as_str().into();
    }
    let parts = [json!({"typ": "JWT", "alg": "ES256"}), claims];
    let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
    let signature: Signature = key.sign(signed.as_bytes());
    format!("vapid t={signed}.{}, k={}", BASE64.encode(signature.to_bytes()), public_part(key))
}

/// Gives the answer's HTTP status.
async fn post(push: &Push, to: &PushSubscribe, notice: &Value, env: &Env) -> Result<String> {
    let request = recipient(to)?.build(notice.to_string()).context("encrypting a notice")?;
    let authorization = authorization(&push.key()?, request.uri(), to.origin.as_ref());
    let mut curl = tokio::process::Command::new("curl");
    // It reads no `.curlrc`, and follows no redirect.
    curl.args(["--disable", "--silent", "--globoff", "--proto", "=https"]);
    curl.args(["--max-time", ANSWER_WAIT_SECONDS, "--output", "/dev/null"]);
    curl.args(["--write-out", "%{http_code}", "--data-binary", "@-", "--url", &to.endpoint]);
    let usual = request
        .headers()
        .iter()
        .map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()));
    for (name, value) in usual.chain([("authorization", &*authorization), ("urgency", "high")]) {
        curl.args(["--header", &format!("{name}: {value}")]);
    }
    curl.envs(env).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = curl.spawn().context("curl")?;
    child.stdin.take().expect("it is piped").write_all(request.body()).await.context("curl")?;
    let output = child.wait_with_output().await.context("curl")?;
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

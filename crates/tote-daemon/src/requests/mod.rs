//! What each method of the API does.

mod catalogue;
mod chat;
mod copies;
mod create;
mod doctor;
pub(crate) mod route;
mod search;

use std::sync::Arc;

use serde_json::value::RawValue;
use tote_rpc::api::{self, LINK_VERSION, Request};
use tote_rpc::{Code, Result, wire};

use crate::moves::{self, protocol};
use crate::server::Peer;
pub(crate) use catalogue::check_program;
pub(crate) use chat::remove;
use route::on_owner;

pub(crate) async fn dispatch(
    peer: &Arc<Peer>,
    method: &str,
    params: Option<&RawValue>,
) -> Result<Box<RawValue>> {
    let daemon = &peer.daemon;
    let params = params.map_or("{}", RawValue::get);
    macro_rules! serve {
        ($($type:ty as $request:pat => $answer:expr,)+) => {
            $(if method == <$type>::METHOD {
                let $request: $type = serde_json::from_str(params).map_err(|cause| Code::Usage.error(format!("{method}: {cause}")))?;
                // Boxed, or every request would carry the state of the largest.
                let answer: Result<<$type as Request>::Reply> = Box::pin(async { $answer }).await;
                return answer.map(|reply| wire::raw(&reply));
            })+
        };
    }

    // These work whatever state the config is in: they end things, or finish a move that has begun.
    serve! {
        api::Hello as hello => greet(peer, &hello),
        api::DaemonStatus as _ => Ok(daemon.identity()),
        api::Shutdown as _ => {
            daemon.stop.notify_one();
            Ok(())
        },
        api::Log as request => on_owner(peer, request).await,
        api::Stop as request => on_owner(peer, request).await,
        api::MoveProgress as request => moves::progress(daemon, &request.transfer_id).await,
        protocol::Plan as step => moves::source::plan(peer, step).await,
        protocol::Read as step => moves::source::read(peer, step).await,
        protocol::Begin as step => moves::source::begin(peer, step).await,
        protocol::Missed as step => moves::source::missed(peer, step).await,
        protocol::Hold as step => moves::source::hold(peer, step).await,
        protocol::SealUp as step => moves::source::seal(peer, step).await,
        protocol::Commit as step => moves::source::commit(peer, step).await,
        protocol::Abort as step => moves::source::abort(peer, step).await,
        protocol::Write as step => moves::target::write(peer, step).await,
        protocol::Check as step => moves::target::check(peer, step).await,
        protocol::Finish as step => moves::landing::finish(peer, step).await,
        protocol::Forget as step => moves::landing::forget(peer, step).await,
        protocol::Release as step => {
            peer.transfers.release(&step.transfer_id).await;
            Ok(())
        },
        protocol::Settle as step => moves::arrival::settle(peer, step).await,
        protocol::IsAtWork as step => moves::arrival::at_work(peer, step).await,
        protocol::FirstWord as step => moves::arrival::first_word(peer, step).await,
    }

    daemon.config.refresh()?;
    serve! {
        api::Agents as request => catalogue::agents(daemon, request).await,
        api::New as request => create::new(peer, request).await,
        api::Fork as request => on_owner(peer, request).await,
        api::Export as request => on_owner(peer, request).await,
        api::Search as request => search::search(peer, request).await,
        api::Doctor as request => doctor::examine(peer, request).await,
        api::List as _ => Ok(catalogue::list(peer).await),
        api::Show as request => on_owner(peer, request).await,
        api::Send as request => chat::send(peer, request).await,
        api::Last as request => on_owner(peer, request).await,
        api::Queue as request => on_owner(peer, request).await,
        api::Answer as request => on_owner(peer, request).await,
        api::Close as request => on_owner(peer, request).await,
        api::Wake as request => on_owner(peer, request).await,
        api::Remove as request => chat::remove(peer, request).await,
        api::Set as request => on_owner(peer, request).await,
        protocol::Prepare as step => moves::source::prepare(peer, step).await,
        protocol::Receive as step => moves::target::receive(peer, step).await,
        protocol::Changes as request => moves::source::changes(peer, request).await,
    }

    // Another machine has no say over our links, and no sight of our environments.
    if !peer.is_link() {
        serve! {
            api::MachineAdd as request => catalogue::add_machine(daemon, request).await,
            api::MachineList as _ => Ok(catalogue::machines(daemon).await),
            api::MachineRemove as request => catalogue::remove_machine(daemon, &request.name).await,
            api::Move as request => moves::start(peer, request).await,
            api::TakeBack as request => moves::take_back(peer, request).await,
            api::Diff as request => moves::diff(peer, request).await,
            api::Conversations as request => create::conversations(daemon, request).await,
            api::ResumedChat as request => create::resumed_chat(peer, request).await,
            api::Adopt as request => create::adopt(peer, request).await,
            api::Import as request => copies::import(daemon, request).await,
            api::Web as request => crate::web::change(daemon, request).await,
            api::HandOver as _ => Ok(crate::daemon::hand_over(daemon).await),
        }
    }
    Err(Code::UnknownMethod
        .error(format!("there is no method {method:?}"))
        .hint("the daemon may be older than the command: `tote daemon restart`"))
}

fn greet(peer: &Peer, hello: &api::Hello) -> Result<api::Identity> {
    if hello.link_version != LINK_VERSION {
        let problem = format!("it speaks link version {LINK_VERSION}, not {}", hello.link_version);
        return Err(Code::Refused
            .error(problem)
            .hint("install the same version of tote on both machines"));
    }
    Ok(peer.daemon.identity())
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;
    use serde_json::{Map, json};

    use super::*;

    /// `UPDATE=1` writes the file instead.
    #[test]
    fn the_published_schema_is_that_of_the_types() {
        let generator = |settings: SchemaSettings, path: &'static str| {
            settings.with(|settings| settings.definitions_path = path.into()).into_generator()
        };
        let mut params = generator(SchemaSettings::draft2020_12(), "/$defs/params/$defs");
        let mut results =
            generator(SchemaSettings::draft2020_12().for_serialize(), "/$defs/results/$defs");
        let describe = |(name, of_params, of_result): &api::Described| {
            (
                name.to_string(),
                json!({"params": of_params(&mut params), "result": of_result(&mut results)}),
            )
        };
        let methods: Map<_, _> =
            api::METHODS.iter().chain(protocol::METHODS).map(describe).collect();
        let schema = json!({
            "$schema": "https://json-schema.org/draft/2020-12/schema",
            "title": "tote's socket API",
            "methods": methods,
            "record": results.subschema_for::<tote_core::Record>(),
            "error": results.subschema_for::<tote_rpc::Error>(),
            "$defs": {"params": {"$defs": params.definitions()}, "results": {"$defs": results.definitions()}},
        });
        let (path, text) = (
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/api.schema.json"),
            format!("{schema:#}\n"),
        );
        if std::env::var_os("UPDATE").is_some() {
            std::fs::write(path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "run this test with UPDATE=1");
    }
}

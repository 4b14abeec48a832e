//! What each method of the API does.

mod catalogue;
mod changes;
mod chat;
mod clean;
mod copies;
mod create;
mod doctor;
mod folder;
mod holdings;
mod limits;
mod machines;
mod new_in_pool;
mod pane;
mod peer;
mod questions;
mod remove;
mod search;
mod standby;
mod tools;
mod uninstall;

pub(crate) use peer::{End, Peer, Services};
use serde_json::value::RawValue;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use tote_rpc::api::{self, LINK_VERSION, Request};
use tote_rpc::{Code, Result, wire};

use crate::chats::{self, push};
use crate::landing::take_back::take_back;
use crate::replicas::{push_access, rules};
use crate::route::{self, on_owner};
use crate::{homecoming, protocol, undo};

pub(crate) async fn dispatch(
    peer: &Peer,
    method: &str,
    params: Option<&RawValue>,
) -> Result<Box<RawValue>> {
    let Peer { caller, services, move_ends, standby_ends, sync_ends, .. } = peer;
    let Services { here, moves, pools, replicas, .. } = &**services;
    let params = params.map_or("{}", RawValue::get);
    macro_rules! serve {
        ($($type:ty as $request:pat => $answer:expr,)+) => {
            $(if method == <$type>::METHOD {
                let $request: $type = wire::params(params)?;
                let answer: Result<<$type as Request>::Reply> =
                    on_the_heap(|| async { $answer }).await;
                return answer.map(|reply| wire::raw(&reply));
            })+
        };
    }

    // These work whatever state the config is in: they end things, or finish a move that has begun.
    serve! {
        api::Hello as hello => greet(peer, &hello),
        api::DaemonStatus as _ => Ok(services.identity()),
        api::Shutdown as _ => {
            let has_taken_over = peer.has_taken_over.load(Ordering::Relaxed);
            let end = if has_taken_over { End::Leave } else { End::Stop };
            let _ = services.end.try_send(end);
            Ok(())
        },
        api::Log as request => on_owner(caller, request).await,
        api::Stop as request => on_owner(caller, request).await,
        api::MoveProgress as request => moves.reports.progress(&request.transfer_id).await,
        protocol::Release as step => {
            peer.release(&step.transfer_id).await;
            Ok(())
        },
        protocol::WriteCheckpoint as step => standby_ends.write(step).await,
        protocol::Update as step => standby_ends.update(step).await,
        protocol::EndCover as step => standby_ends.end_cover(step).await,
        protocol::AwaitClosing as _ => Ok(standby_ends.await_closing().await),
        protocol::Awake as step => crate::standby::awake(here, step).await,
        protocol::ForkOf as step => crate::standby::fork_of(here, step).await,
        protocol::StopUnattended as step => crate::standby::stop_unattended(here, step).await,
        protocol::AskDoings as step => homecoming::doings(here, step).await,
    }
    if let Some(answer) = move_ends.serve(method, params).await {
        return answer;
    }

    here.config.refresh()?;
    serve! {
        api::Agents as request => catalogue::agents(here, request).await,
        api::New as request => create::new(peer, request).await,
        protocol::NewChat as step => create::new_for_link(peer, step).await,
        api::Fork as request => on_owner(caller, request).await,
        api::Export as request => on_owner(caller, request).await,
        api::Search as request => search::search(caller, request).await,
        api::Doctor as request => doctor::examine(caller, pools, request).await,
        api::Holdings as request => holdings::holdings(here, request).await,
        api::List as _ => Ok(catalogue::list(caller).await),
        api::Show as request => on_owner(caller, request).await,
        api::Locate as request => route::certain(caller, &request.chat).await,
        api::Send as request => chat::send(caller, request).await,
        api::Last as request => on_owner(caller, request).await,
        api::Account as request => on_owner(caller, request).await,
        api::Web as request => services.web.serve(caller, request).await,
        api::Queue as request => on_owner(caller, request).await,
        api::Answer as request => on_owner(caller, request).await,
        api::Close as request => on_owner(caller, request).await,
        api::Wake as request => on_owner(caller, request).await,
        api::Remove as request => remove::remove(peer, request).await,
        api::RemoveCopy as request => remove::remove_copy(peer, request).await,
        api::ExportInParts as request => on_owner(caller, request).await,
        api::ExportPart as request => on_owner(caller, request).await,
        api::Set as request => chat::set(caller, request).await,
        protocol::WriteRules as step => rules::take(caller, step).await,
        protocol::Changes as step => changes::changes(here, step).await,
        api::Review as request => folder::review(caller, request).await,
        api::Screen as request => on_owner(caller, request).await,
        api::Keys as request => on_owner(caller, request).await,
        api::Glance as request => on_owner(caller, request).await,
        api::Ports as request => on_owner(caller, request).await,
        protocol::CleanFolder as step => clean::clean_folder(peer, step).await,
        protocol::TryPush as step => push_access::try_push(here, step).await,
        protocol::SyncWait as step => sync_ends.wait(step).await,
        protocol::SyncOffer as step => sync_ends.offer(step).await,
        protocol::SyncRead as step => sync_ends.read(step).await,
        protocol::SyncDone as step => sync_ends.done(step).await,
        protocol::SyncWrite as step => sync_ends.write(step).await,
        protocol::OpenFolder as step => standby_ends.open_folder(step).await,
        protocol::Join as step => standby_ends.join(step).await,
        protocol::CheckReplica as step => standby_ends.check(step).await,
        protocol::SetUpReplica as step => crate::standby::set_up(here, step).await,
        protocol::OwnSetup as _ => Ok(here.config.get().receive.on_arrival.clone()),
        api::Uninstall as request => uninstall::uninstall(peer, request).await,
    }

    // Another machine has no say over our links, and no sight of our environments.
    if !caller.is_link() {
        serve! {
            api::MachineAdd as request => machines::add(peer, request).await,
            api::MachineList as _ => Ok(machines::list(peer).await),
            api::MachineNames as _ => Ok(machines::names(peer)),
            api::LastMove as request => Ok(moves.reports.latest_of(&request.chat)),
            api::MachineRoute as request => {
                caller.links.named(&request.name).map(|link| link.route())
            },
            api::MachineRemove as api::MachineRemove { name } => {
                let request = api::MachineRetire { name, force: false, env: None };
                machines::retire(peer, request).await.map(drop)
            },
            api::Reach as request => machines::reach(peer, request).await,
            api::MachineRetire as request => machines::retire(peer, request).await,
            api::PoolAdd as request => machines::add_pool(peer, request).await,
            api::PoolList as _ => Ok(machines::list_pools(pools)),
            api::PoolSettle as request => Ok(pools.settle(&request.machine).await),
            api::PoolUpgrade as request => {
                caller.links.remember_env(request.env.as_ref());
                pools.upgrade(&request.name).await
            },
            api::Move as request => moves.start(caller, request).await,
            api::Standby as request => standby::choose(peer, request).await,
            api::ListQuestions as request => questions::list(caller, request).await,
            api::Answers as request => questions::answer(here, request).await,
            api::SyncFolder as request => peer.syncs.sync(request).await,
            api::Undo as request => undo::undo(caller, replicas, request).await,
            api::ListRestorable as request => undo::restorable(caller, request).await,
            api::RemoveAndClean as request => clean::remove_and_clean(peer, request).await,
            api::TakeBack as request => take_back(caller, request).await,
            api::Diff as request => changes::diff(caller, request).await,
            api::Conversations as request => create::conversations(here, request).await,
            api::ResumedChat as request => create::resumed_chat(peer, request).await,
            api::Adopt as request => create::adopt(peer, request).await,
            api::Import as request => copies::import(here, request).await,
            api::PushKey as _ => push::public_key(here).await,
            api::PushSubscribe as request => push::subscribe(here, request).await,
            api::PushUnsubscribe as request => push::unsubscribe(here, request.endpoint).await,
            api::HandOver as _ => {
                peer.has_taken_over.store(true, Ordering::Relaxed);
                Ok(chats::hand_over(here).await)
            },
            api::Restart as request => {
                let _ = services.end.try_send(End::Restart(request));
                Ok(())
            },
        }
    }
    Err(Code::UnknownMethod
        .error(format!("there is no method {method:?}"))
        .hint("the daemon may be older than the command: `tote daemon restart`"))
}

/// Otherwise every request would carry the state of the largest, and one stack frame that of all.
fn on_the_heap<F>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}

fn greet(peer: &Peer, hello: &api::Hello) -> Result<api::Identity> {
    if hello.link_version != LINK_VERSION {
        let problem = format!("it speaks link version {LINK_VERSION}, not {}", hello.link_version);
        return Err(Code::Refused.error(problem).hint("give both machines the same tote"));
    }

    Ok(peer.services.identity())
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
            "$defs": {
                "params": {"$defs": params.definitions()},
                "results": {"$defs": results.definitions()},
            },
        });
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/api.schema.json");
        let text = format!("{schema:#}\n");
        if std::env::var_os("UPDATE").is_some() {
            std::fs::write(path, &text).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == text, "run this test with UPDATE=1");
    }
}

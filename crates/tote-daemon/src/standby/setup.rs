//! Keeping the folder on the standby ready for work, from the owner's side and from the standby's.

use std::convert::Infallible;
use std::sync::Arc;

use tote_rpc::{Context, Result};

use super::calls::call;
use super::held::find;
use super::replicator::Replicator;
use crate::chats::setup::{IfFailed, Readiness, WantedSetup, news_of};
use crate::chats::{ChosenStandby, Here, SetupCheck, Summary};
use crate::protocol::SetUpReplica;

fn is_due(summary: &Summary) -> bool {
    let replication = &summary.replication;
    matches!(replication.setup_check, SetupCheck::Due | SetupCheck::AskedFor)
        && replication.progress.checkpoint().is_some()
}

impl Replicator {
    pub(super) async fn keep_set_up(&self, chosen: &ChosenStandby) -> Infallible {
        let mut failures = 0;
        loop {
            self.slot.until(is_due).await;
            let mut asked = SetupCheck::Due;
            self.slot.change_replication(|replication| {
                asked = std::mem::replace(&mut replication.setup_check, SetupCheck::UnderWay);
            });
            let outcome = self.set_up(chosen, asked == SetupCheck::AskedFor).await;
            self.slot.change_replication(|replication| {
                if replication.setup_check == SetupCheck::UnderWay {
                    replication.setup_check =
                        if outcome.is_ok() { SetupCheck::Done } else { asked };
                }
            });
            match outcome {
                Ok(()) => failures = 0,
                Err(error) => {
                    self.rest_after(&error, failures).await;
                    failures += 1;
                }
            }
            // A removed chat meets every condition at once.
            tokio::task::yield_now().await;
        }
    }

    /// Returns at the set-up's end. A person who has asked for it is told by their command.
    async fn set_up(&self, chosen: &ChosenStandby, is_asked_for: bool) -> Result<()> {
        let slot = &self.slot;
        let here = &self.slot.here;
        let root = here.root_of(&slot.view()?.cwd).await?;
        let setup = match here.wanted_setup(&root).await {
            Ok(setup) => setup,
            Err(error) => {
                self.warn_once(error.in_one_line()).await;
                return Ok(());
            }
        };
        let mut if_failed = if is_asked_for { IfFailed::TryAgain } else { IfFailed::Report };
        let before = slot.peek(|summary| summary.replication.setup.clone());
        loop {
            let standby = self.standbys.link_for(chosen, &slot.summary())?.connection().await?;
            let step = SetUpReplica { chat: slot.id.clone(), wanted: setup.clone(), if_failed };
            let answer = call(&standby, &step).await?;
            let readiness = answer.clone().unwrap_or_default();
            slot.change_replication(|replication| replication.setup = readiness.clone());
            if readiness.as_ref().is_some_and(Readiness::is_running) {
                if_failed = IfFailed::Report;
                continue;
            }
            let failure =
                readiness.as_ref().and_then(|it| it.failure(&format!("on {}", chosen.machine)));
            match (answer, failure) {
                (Err(warning), _) => self.warn_once(warning).await,
                (_, Some(failure)) if !is_asked_for && readiness != before => {
                    self.warn(failure.message).await
                }
                _ => {}
            }
            return Ok(());
        }
    }

    /// For `tote standby` to say, and for a notice if nobody has run that.
    async fn warn_once(&self, warning: String) {
        let (is_new, is_unasked) = self.slot.peek(|summary| {
            let is_unasked =
                self.slot.chosen_standby(summary).is_some_and(|chosen| chosen.is_the_default);
            (summary.replication.setup_warning.as_ref() != Some(&warning), is_unasked)
        });
        self.slot
            .change_replication(|replication| replication.setup_warning = Some(warning.clone()));
        if is_new && is_unasked {
            self.warn(warning).await;
        }
    }
}

/// The inner error is a warning.
pub(crate) async fn set_up(
    here: &Arc<Here>,
    step: SetUpReplica,
) -> Result<Result<Option<Readiness>, String>> {
    let (slot, replica) = find(here, &step.chat)?;
    let wanted = serde_json::to_value(&step.wanted).context("a replica")?;
    if replica.terms["setup"] != wanted {
        slot.change_local(|local| {
            if let Some(replica) = &mut local.replica {
                replica.terms["setup"] = wanted;
            }
        })
        .await?;
    }
    match here.setup_for(&step.wanted, &replica.root, replica.settings.cwd.as_ref()) {
        Ok(Some(setup)) => {
            let env = here.home.with_packages((*here.env().await).clone());
            Ok(Ok(Some(news_of(here.set_up(setup, env, step.if_failed).await?).await)))
        }
        Ok(None) => {
            if step.wanted == WantedSetup::Nothing {
                here.end_setup(&replica.root).await;
            }
            Ok(Ok(None))
        }
        Err(warning) => Ok(Err(warning)),
    }
}

//! What must hold after every step, and once all has settled.

use std::collections::BTreeSet;
use std::rc::Rc;

use tote_core::transfer::Custody;
use tote_core::{Event, Outcome, PromptId};

use crate::machine::{Log, Machine};
use crate::world::World;

pub(crate) fn always(world: &World) {
    let running = world.machines.iter().filter(|machine| machine.may_run_its_agent());
    assert!(running.count() <= 1, "ONE-OWNER: there are two");
    let edits: u64 = world.machines.iter().map(|machine| machine.edits).sum();
    let logs = world.machines.iter().map(Machine::lasting_log);
    let longest = logs.max_by_key(|log| log.len()).unwrap();
    for machine in &world.machines {
        let is_owner = machine.custody == Custody::Owned;
        assert!(machine.agent.is_none() || is_owner, "ONE-OWNER: an agent runs on a copy");
        if machine.superseded_after.is_some() {
            assert!(!machine.may_run_its_agent(), "ONE-OWNER: it runs after a takeover");
        } else if is_owner {
            let lacks = edits - world.edits_left_behind - machine.folder;
            assert_eq!(lacks, 0, "NO-LOST-FILE: the owner lacks an edit");
        }
        assert!(
            machine.folder == machine.folder_left,
            "NO-LOST-FILE: a move that failed changed a folder"
        );
        // A log's last record stands for all before it.
        let log = machine.lasting_log();
        let is_prefix = log.last().is_none_or(|last| Rc::ptr_eq(last, &longest[log.len() - 1]));
        assert!(is_prefix, "a copy is no prefix of the owner's log");
    }
}

/// Returns how many moves landed and how many were given up. What is settled in a log stays, so
/// what holds for all of it held at every step.
pub(crate) fn at_rest(world: &World) -> (usize, usize) {
    let owner = world.machines.iter().find(|machine| machine.custody == Custody::Owned);
    let Some(owner) = owner else { panic!("ONE-OWNER: there is none") };
    let in_doubt =
        world.machines.iter().any(|machine| matches!(machine.custody, Custody::Sealed { .. }));
    assert!(!in_doubt, "ONE-OWNER: it stays in doubt");

    let handed: Vec<&PromptId> =
        world.machines.iter().flat_map(|machine| &machine.handed).collect();
    assert_eq!(
        BTreeSet::from_iter(&handed).len(),
        handed.len(),
        "ACKED-IS-KEPT: an agent got a prompt twice"
    );
    each_turn_ends_once(&owner.log);
    prompts_start_once_and_in_order(&owner.log, &world.acknowledged);
    cut_turns_go_on_first(&owner.log);

    let count =
        |is: fn(&Event) -> bool| owner.log.iter().filter(|record| is(&record.event)).count();
    (
        count(|event| matches!(event, Event::TransferredIn { .. })),
        count(|event| matches!(event, Event::TransferAborted { .. })),
    )
}

fn each_turn_ends_once(log: &Log) {
    let (mut open, mut seen) = (None, BTreeSet::new());
    for record in log {
        match &record.event {
            Event::TurnStarted { prompt_id, .. } => assert!(
                open.replace(prompt_id).is_none() && seen.insert(prompt_id),
                "ONE-OUTCOME: {prompt_id} starts out of turn"
            ),
            Event::TurnEnded { prompt_id, .. } => {
                assert_eq!(open.take(), Some(prompt_id), "ONE-OUTCOME")
            }
            _ => {}
        }
    }
    assert_eq!(open, None, "ONE-OUTCOME: a turn never ends");
}

fn prompts_start_once_and_in_order(log: &Log, acknowledged: &[(PromptId, bool)]) {
    let (mut waiting, mut queued, mut held) =
        (acknowledged.to_vec(), BTreeSet::new(), BTreeSet::new());
    for record in log {
        match &record.event {
            Event::Queued { prompt_id, .. } => drop(queued.insert(prompt_id)),
            Event::TurnEnded { outcome: Outcome::Failed, .. } => held = queued.clone(),
            Event::TurnEnded { outcome: Outcome::Completed, .. } | Event::QueueResumed => {
                held.clear()
            }
            Event::TurnStarted { prompt_id, .. } | Event::Steered { prompt_id, .. }
                if !prompt_id.is_continuation() =>
            {
                let at = waiting
                    .iter()
                    .position(|(id, _)| id == prompt_id)
                    .expect("ACKED-IS-KEPT: a prompt runs that was refused, or has run");
                let (_, steer) = waiting.remove(at);
                assert!(
                    steer || waiting[..at].iter().all(|(earlier, _)| held.contains(earlier)),
                    "ACKED-IS-KEPT: {prompt_id} jumps the queue"
                );
            }
            _ => {}
        }
    }
    assert_eq!(waiting, [], "ACKED-IS-KEPT: these never ran");
}

fn cut_turns_go_on_first(log: &Log) {
    let (mut next, mut exhausted) = (None, false);
    for record in log {
        match &record.event {
            Event::AutoResumeScheduled { continues, .. } => {
                assert!(next.replace(continues).is_none(), "CUT-GOES-ON: two continuations")
            }
            Event::AutoResumeExhausted { .. } => exhausted = true,
            Event::Dequeued { prompt_id } => drop(next.take_if(|id| *id == prompt_id)),
            Event::TurnEnded { outcome: Outcome::Cut, prompt_id, .. } => {
                assert!(next.is_some() || exhausted, "CUT-GOES-ON: {prompt_id} does not")
            }
            Event::TurnStarted { prompt_id, .. } => {
                assert!(
                    next.take().is_none_or(|id| id == prompt_id),
                    "CUT-GOES-ON: {prompt_id} got ahead"
                );
                exhausted = false;
            }
            _ => {}
        }
    }
    assert_eq!(next, None, "CUT-GOES-ON: it never ran");
}

//! What must hold after every step, and once all has settled.

use std::collections::BTreeSet;
use std::rc::Rc;

use tote_core::transfer::Custody;
use tote_core::{Event, Outcome, PromptId};

use crate::machine::Log;
use crate::world::World;

pub(crate) fn always(world: &World) {
    let [a, b] = &world.machines;
    assert!(
        !(a.custody == Custody::Owned && b.custody == Custody::Owned),
        "ONE-OWNER: there are two"
    );
    for machine in [a, b] {
        assert!(
            machine.agent.is_none() || machine.custody == Custody::Owned,
            "ONE-OWNER: an agent runs on a copy"
        );
    }
    // Logs only grow, so the last record that they share stands for all before it.
    let shared = a.log.len().min(b.log.len());
    assert!(
        shared == 0 || Rc::ptr_eq(&a.log[shared - 1], &b.log[shared - 1]),
        "a copy is no prefix of the owner's log"
    );
}

/// Returns how many moves landed and how many were given up. The log is never rewritten, so what
/// holds for all of it held at every step.
pub(crate) fn at_rest(world: &World) -> (usize, usize) {
    let [a, b] = &world.machines;
    let (owner, other) = if a.custody == Custody::Owned { (a, b) } else { (b, a) };
    assert_eq!(owner.custody, Custody::Owned, "ONE-OWNER: there is none");
    assert!(matches!(other.custody, Custody::Away { .. }), "ONE-OWNER: it stays in doubt");

    let handed: BTreeSet<&PromptId> = a.handed.iter().chain(&b.handed).collect();
    assert_eq!(
        handed.len(),
        a.handed.len() + b.handed.len(),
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

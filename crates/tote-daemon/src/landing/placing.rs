//! Putting what has been staged in its place: the folder, then the session. Everything here blocks.

use std::fmt::Write;

use tote_core::SessionId;
use tote_core::scene::some_of;
use tote_folder::{Journal, Review};
use tote_rpc::api::OnConflict;
use tote_rpc::{Code, Context, Result};

use crate::admit::guard;
use crate::admit::target::Target;
use crate::replicas::words::folder_error;
use crate::{failpoint, lock};

pub(crate) fn apply(target: &Target) -> Result<(Review, Option<Journal>)> {
    let home = &target.slot.here.home;
    let mut staged = target.receiver()?.staged();
    if !staged.is_whole {
        return Err(Code::Refused.error("the seal came before the last of the chat"));
    }
    let Some(folder) = &mut staged.folder else { return Ok((Review::default(), None)) };
    target.records().include(&target.terms.include).map_err(folder_error)?;
    let approve =
        |review: &Review| guard::files(&target.terms, review).map_err(tote_replica::Error::Caller);
    let applied = folder.apply(&home.folders(), approve, &|step| {
        failpoint::reach(home, &format!("apply-{step:?}").to_lowercase())
    });
    applied
        .map(|(review, journal)| (review, Some(journal)))
        .map_err(|error| target.terms.refusal(error))
}

pub(crate) struct Placed {
    pub cwd: String,
    pub session_came: bool,
    /// How the paths of what the session refers to began elsewhere, and how they begin here.
    pub new_places: Vec<(String, String)>,
    pub warning: Option<String>,
}

/// Makes the chat's folder if need be, and gives the agent its session.
pub(crate) fn settle_in(target: &Target, session: Option<SessionId>) -> Result<Placed> {
    // What has just arrived must not lead the chat elsewhere by a symlink.
    if guard::real(&target.cwd)? != target.cwd {
        return Err(Code::Refused.error(format!("{} is behind a symlink", target.cwd.display())));
    }
    std::fs::create_dir_all(&target.cwd).context(target.cwd.display())?;
    let session = session.filter(|_| lock(&target.prepared).has_session);
    let (session_came, warning) =
        match session.as_ref().map(|session| put_in_place(target, session)) {
            Some(Ok(warning)) => (true, warning),
            Some(Err(error)) => (false, Some(error.to_string())),
            None => (false, None),
        };
    let vault = target.slot.here.home.vault(&target.slot.id);
    let new_places = session.map(|session| vault.new_places(&target.agent, target.place(&session)));
    let cwd = target.cwd.to_string_lossy().into();
    Ok(Placed { cwd, session_came, new_places: new_places.unwrap_or_default(), warning })
}

/// Returns a warning if the session is there, and not all that it refers to.
fn put_in_place(target: &Target, session: &SessionId) -> Result<Option<String>> {
    let vault = target.slot.here.home.vault(&target.slot.id);
    let place = target.place(session);
    let was_placed = lock(&target.prepared).placed.take().as_ref() == Some(session);
    if !(was_placed && vault.restore_additions(&target.agent, place)) {
        restore(target, session)?;
    }
    let problem = vault.restore_side_files(&target.agent, place).err();
    Ok(problem.map(|cause| {
        format!("the agent's plans, tasks or memory could not all be put in place: {cause}")
    }))
}

pub(crate) fn restore(target: &Target, session: &SessionId) -> Result<()> {
    let vault = target.slot.here.home.vault(&target.slot.id);
    let place = target.place(session);
    if !vault
        .own_files(session)
        .iter()
        .all(|(name, _)| target.agent.accepts_session_file(place, name))
    {
        return Err(
            Code::Refused.error("this machine's config has no place for the agent's session files")
        );
    }
    vault.restore(&target.agent, place).context("the agent's session could not be put in place")
}

/// What only this machine can tell the agent.
pub(crate) fn note(target: &Target, placed: &Placed, review: &Review, files_came: bool) -> String {
    let terms = &target.terms;
    let cwd = placed.cwd.as_str();
    let mut note = String::from(if terms.own_wish {
        "The move that you asked for is done: do not ask for it again. "
    } else {
        ""
    });
    let _ = write!(
        note,
        "This chat has moved to the machine {}. Your folder is now {cwd}",
        target.name()
    );
    if terms.offer.settings.cwd != cwd {
        let _ =
            write!(note, " (it was {}: do not use that path any more)", terms.offer.settings.cwd);
    }
    note += if files_came {
        ". Your files came along, with your edits."
    } else {
        ". Your files did not come along, so look at what is in the folder."
    };
    if !review.standing.is_empty() {
        let names = some_of(&review.standing);
        let _ = write!(note, " But these were changed here meanwhile, so look again: {names}.");
    }
    for merge in &review.merges {
        let _ = write!(note, " Both machines had new commits: {merge}.");
    }
    if !review.left_behind.is_empty() {
        let _ =
            write!(note, " These ignored files stayed behind: {}.", review.left_behind.join(", "));
    }
    if !review.resolved.is_empty() {
        let how = match terms.on_conflict {
            OnConflict::Merge => &match review.marked.as_deref() {
                Some([]) => "They were merged, with no conflict markers".into(),
                files => format!(
                    "They were merged, with conflict markers for you to resolve in {}",
                    files.unwrap_or(&review.resolved).join(", ")
                ),
            },
            OnConflict::Target => "This machine's versions were kept, not yours",
            OnConflict::Source | OnConflict::Stop => "Your versions replaced this machine's",
        };
        let _ = write!(
            note,
            " These had been changed on both machines: {}. {how}.",
            review.resolved.join(", ")
        );
    }
    if !placed.new_places.is_empty() {
        note += "\n\nYour memory, plans and saved outputs came too. Whatever your system prompt \
                 or an earlier message says, use these paths from now on:";
        for (old, new) in &placed.new_places {
            let _ = write!(note, "\n- {old} is now {new}");
        }
    }
    if !target.additions.warnings.is_empty() {
        let _ = write!(note, "\n\nOn this machine:\n- {}", target.additions.warnings.join("\n- "));
    }
    note + &target.additions.quoted_instructions
}

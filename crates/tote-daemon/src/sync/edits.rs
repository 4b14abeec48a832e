//! What one way of a sync has done, for the person and for the agents.

use tote_core::scene::some_of;
use tote_folder::{Review, Switch};
use tote_rpc::api::HERE;

use crate::protocol::Edits;
use crate::replicas::words::{changed_lockfiles, names_of};

pub(super) fn edits_in(review: Review, place: &str) -> Edits {
    let mut warnings = review.conflicts_in_words();
    if let Some(Switch::OnSource(branch)) = &review.switch {
        warnings.push(format!("{branch} is now checked out {place}"));
    }
    warnings.extend(changed_lockfiles(&review).filter(|_| place == HERE));
    warnings.extend(review.warnings);
    Edits {
        changed: names_of(&review.changed),
        deleted: names_of(&review.deleted),
        rewound: review.rewound,
        warnings,
    }
}

pub(super) fn news_for_agents(review: &Review) -> Option<String> {
    let mut news = Vec::new();
    if let Some(Switch::OnSource(branch)) = &review.switch {
        news.push(format!("The user has checked out {branch} in your folder."));
    }
    let names: Vec<String> = review.changed.iter().map(ToString::to_string).collect();
    if !names.is_empty() {
        news.push(format!(
            "The user has changed these files in your folder, so read them again before you edit \
             them: {}.",
            some_of(&names)
        ));
    }
    (!news.is_empty()).then(|| news.join(" "))
}

//! What macOS denies a daemon, depending on what started it. tote cannot grant itself any of these.

use tote_rpc::{Error, Reason};

const FROM_TERMINAL: &str =
    "in a terminal on that Mac's own screen, run `tote daemon stop` and then `tote ls`";

/// What to do about a failure, if macOS may be its cause.
pub(super) fn advice(error: &Error, started_over_ssh: bool) -> Option<String> {
    // The system's own words, which ssh and git pass on as text.
    let message = &error.message;
    if message.contains("No route to host") {
        Some(format!(
            "macOS may be keeping the daemon from the local network: allow tote under Privacy & \
             Security, Local Network; or {FROM_TERMINAL}"
        ))
    } else if message.contains("Operation not permitted") {
        Some(format!(
            "macOS may be keeping the daemon from this folder, as it does with Documents, Desktop \
             and Downloads: give tote Full Disk Access under Privacy & Security; or \
             {FROM_TERMINAL}"
        ))
    } else if started_over_ssh && error.is(Reason::SignedOut) {
        Some(format!(
            "a daemon that was started over ssh cannot read the Keychain: {FROM_TERMINAL}; or put \
             the agent's key in the login profile"
        ))
    } else {
        None
    }
}

/// Adds that advice to the error's own hint, on a Mac.
pub(crate) fn explained(mut error: Error) -> Error {
    let over_ssh = tote_agents::env::is_over_ssh();
    if let Some(advice) = advice(&error, over_ssh).filter(|_| super::MACOS) {
        error.hint = match error.hint {
            Some(hint) if hint.contains(FROM_TERMINAL) => Some(hint),
            Some(hint) => Some(format!("{advice}. Otherwise, {hint}")),
            None => Some(advice),
        };
    }
    error
}

/// What tote cannot see on this system, for `doctor` to name.
pub(crate) fn blind_spot() -> Option<&'static str> {
    super::MACOS.then_some(
        "macOS hides the environment of its own shells, so a script that outlives its tool call \
         can outlive its chat",
    )
}

#[cfg(test)]
mod tests {
    use tote_rpc::Code;

    use super::*;

    #[test]
    fn each_denial_has_its_own_advice() {
        let about = |message| advice(&Code::Failed.error(message), false).unwrap_or_default();
        assert!(about("connect to host box port 22: No route to host").contains("Local Network"));
        assert!(about("Documents/app: Operation not permitted (os error 1)").contains("Full Disk"));
        let signed_out = Code::Failed.error("claude is not signed in").because(Reason::SignedOut);
        assert!(advice(&signed_out, true).unwrap().contains("Keychain"));
        assert_eq!(advice(&signed_out, false), None);
    }
}

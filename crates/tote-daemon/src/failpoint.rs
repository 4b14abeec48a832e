//! Crashes on request, for the tests. A release build has none.

/// Ends the process as a power cut would, if the file `crash-at` in its home names this point.
/// The file is used up, so the next daemon lives.
pub(crate) fn reach(home: &crate::Home, point: &str) {
    let file = home.state.join("crash-at");
    if cfg!(debug_assertions)
        && std::fs::read_to_string(&file).is_ok_and(|wanted| wanted == point)
        && std::fs::remove_file(&file).is_ok()
    {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
        std::process::abort();
    }
}

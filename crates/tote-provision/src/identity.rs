//! The user's name and email in git, without which an agent cannot commit.

use std::process::{Command, Stdio};

use tote_rpc::api::Env;

use crate::engine::REQUEST_LIMIT;
use crate::process::run;

/// Reads [`git_identity`] on its input. What the machine has of its own stays.
pub const SET_GIT_IDENTITY: &str = concat!(
    r#"while read -r key value; do git config --global --includes "$key" || git config --global "#,
    r#""$key" "$value"; done"#,
);

/// A line of `KEY VALUE` for each that is set here.
pub async fn git_identity(env: &Env) -> String {
    let mut git = Command::new("git");
    git.args(["config", "--global", "--includes", "--get-regexp", r"^user\.(name|email)$"]);
    git.env_clear().envs(env);
    let said = run(git, Stdio::null(), REQUEST_LIMIT).await.map(|said| said.out);
    // In git the last value counts, and there the first one will.
    said.unwrap_or_default().lines().rev().map(|line| format!("{line}\n")).collect()
}

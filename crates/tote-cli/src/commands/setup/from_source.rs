//! Building tote on a machine that cannot run any program that we have.

use std::process::Stdio;

use tote_daemon::platform;
use tote_provision::text_input;
use tote_rpc::{Code, Result};

use super::Choices;
use super::far::Far;
use crate::build_info::SOURCE;

const RUST: &str = env!("CARGO_PKG_RUST_VERSION");
/// A distribution's Rust is often too old, so rustup's comes first. Its default stays the user's
/// choice.
const RUSTUP_FIRST: &str = concat!(
    r#"PATH="$HOME/.cargo/bin:$PATH"; v="#,
    env!("CARGO_PKG_RUST_VERSION"),
    "; rustup run $v cargo --version >/dev/null 2>&1 && export RUSTUP_TOOLCHAIN=$v"
);
const INSTALL_RUST: &str =
    "curl -fsS https://sh.rustup.rs | sh -s -- -y --profile minimal --no-modify-path";
const UPDATE_RUST: &str =
    concat!("rustup toolchain install --profile minimal ", env!("CARGO_PKG_RUST_VERSION"));
/// What is built stays for the next upgrade. `-m` dates the files now, so that cargo sees them
/// change.
const UNPACK: &str = "mkdir -p ~/.cache/tote && cd ~/.cache/tote && rm -rf source && mkdir source \
                      && tar -xzmf - -C source";
const CARGO_INSTALL: &str =
    "cargo install --locked --force --root ~/.local --target-dir ~/.cache/tote/target";

impl Choices {
    pub(super) async fn build_there(&self, far: &Far<'_>, why: &str) -> Result<()> {
        let name = &far.name;
        let refusal = |lack: &str, fix: &str| {
            Code::Failed
                .error(format!("{name} cannot run this tote ({why}), and {lack}"))
                .hint(format!("{fix}; or give a program for it with --binary"))
        };
        let run_there = |line: &str| format!("run `{line}` there, then repeat this");
        let tools = Tools::of(far).await?;
        let has_rust = tools.rust.as_deref().is_some_and(|rust| platform::is_at_least(rust, RUST));
        let fetch = (!has_rust && !tools.has("rustup")).then_some("curl");
        let lacking: Vec<&str> =
            ["cc", "tar"].into_iter().chain(fetch).filter(|program| !tools.has(program)).collect();
        if !lacking.is_empty() {
            let line = platform::install_line(&lacking, |program| tools.has(program));
            let lack = format!("building one there needs {}", lacking.join(" and "));
            return Err(refusal(&lack, &run_there(&line)));
        }
        if !has_rust {
            let line = if tools.has("rustup") { UPDATE_RUST } else { INSTALL_RUST };
            let question =
                format!("{name} has to build tote. Install Rust there with rustup, in ~/.cargo?");
            let lack = refusal(&format!("building one there needs Rust {RUST}"), &run_there(line));
            if !self.agree(question) {
                return Err(lack);
            }
            far.step("Installing Rust");
            let script = format!("{RUSTUP_FIRST}; {line} && cargo --version");
            far.run_in_view(&script, Stdio::null()).map_err(|_| lack)?;
        } else if !self.agree(format_args!("{name} cannot run this tote ({why}). Build it there?"))
        {
            return Err(refusal("none was built", "repeat this with --yes"));
        }

        far.step("Building tote, which may take ten minutes,");
        let (script, input) = match &self.git {
            Some(url) => (
                format!(r#"read -r url && {CARGO_INSTALL} --git "$url" tote-cli"#),
                text_input(format!("{url}\n"))?,
            ),
            None if SOURCE.is_empty() => {
                (format!("{CARGO_INSTALL} tote-cli@{}", env!("CARGO_PKG_VERSION")), Stdio::null())
            }
            None => (
                format!("{UNPACK} && {CARGO_INSTALL} --path source/crates/tote-cli"),
                text_input(SOURCE)?,
            ),
        };
        far.run_in_view(&format!("{RUSTUP_FIRST}; {script}"), input)
            .map_err(|error| error.hint("mend that and repeat this, or use --binary"))
    }
}

struct Tools {
    programs: Vec<String>,
    /// What `cargo --version` says.
    rust: Option<String>,
}

impl Tools {
    async fn of(far: &Far<'_>) -> Result<Tools> {
        let wanted = platform::PACKAGE_MANAGERS.map(|(program, _)| program).join(" ");
        let script = format!(
            "{RUSTUP_FIRST}; echo; for p in cc tar curl rustup {wanted}; do command -v $p \
             >/dev/null && echo $p; done; cargo --version 2>/dev/null; true"
        );
        let said = far.run(&script, Stdio::null()).await?;
        let rust = said.lines().rfind(|line| line.starts_with("cargo ")).map(String::from);
        Ok(Tools { programs: said.lines().map(String::from).collect(), rust })
    }

    fn has(&self, program: &str) -> bool {
        self.programs.iter().any(|found| found == program)
    }
}

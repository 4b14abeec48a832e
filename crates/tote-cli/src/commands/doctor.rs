use clap::Args;
use tote_core::Name;
use tote_rpc::api::{self, Health};
use tote_rpc::{Code, Result};

use crate::build_info::this_build;
use crate::connection::Tote;
use crate::output::{Stream, Style, brief};

/// Check git, tmux, Node, the agents and their logins, the links and the service
#[derive(Args)]
#[command(after_help = "Example:\n  tote doctor --on cloud")]
pub(crate) struct Doctor {
    #[arg(long, value_name = "MACHINE")]
    on: Option<Name>,
}

impl Doctor {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let daemon = tote.call(&api::DaemonStatus {}).await?;
        let ours = this_build();
        let current = (&daemon.version, &daemon.build) == (&ours.version, &ours.id);
        let build = daemon.build_words();
        let health = if daemon.version == ours.version { Health::Absent } else { Health::Broken };
        let mut findings = vec![if current {
            api::Finding::fine("daemon", build)
        } else {
            api::Finding::problem("daemon", health, build, "run `tote daemon restart`")
        }];
        findings.extend(
            tote.call(&api::Doctor {
                on: self.on,
                cwd: super::this_folder().ok(),
                env: super::env(),
            })
            .await?,
        );
        let problems = findings
            .iter()
            .filter(|finding| matches!(finding.health, Health::SignedOut | Health::Broken))
            .count();
        tote.report(findings, |findings| findings.iter().for_each(print))?;
        if problems == 0 {
            Ok(())
        } else {
            Err(Code::Failed
                .error(format!("{problems} of the checks failed"))
                .hint("each has its fix below it"))
        }
    }
}

fn print(finding: &api::Finding) {
    let (style, mark) = match finding.health {
        Health::Ok => (Style::Normal, '✓'),
        Health::Absent => (Style::Dim, '-'),
        Health::SignedOut | Health::Broken => (Style::Red, '✗'),
    };
    Stream::Out
        .line(style, format_args!("{mark} {:9} {}", finding.subject, brief(&finding.detail, 300)));
    let agent = finding.subject.parse().ok().and_then(|name| tote_agents::Agent::find(&name, None));
    let tested = agent.map(|agent| agent.tested_versions()).unwrap_or_default();
    for (program, version) in &finding.versions {
        let tested =
            tested.get(program).map_or(String::new(), |tested| format!(" (tested: {tested})"));
        Stream::Out.line(Style::Dim, format_args!("{:11} {program} {version}{tested}", ""));
    }
    if let Some(fix) = &finding.fix {
        Stream::Out.line(Style::Dim, format_args!("{:11} {fix}", ""));
    }
}

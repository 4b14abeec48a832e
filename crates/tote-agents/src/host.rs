//! The one interface to a running agent, whichever host runs it.

use tokio::sync::{mpsc, oneshot};
use tote_core::Job;
use tote_core::chat::{Effect, Fact, Failure};
use tote_rpc::api::Tmux;

use crate::leftovers::Leftovers;
use crate::ports::{Launch, Open, Order, Ports, Report};
use crate::tree::Marker;
use crate::{Holder, PaneDir, Unfinished, acp, terminal};

/// When this many reports wait for the store, the agent's output waits in its pipe.
const REPORT_BACKLOG: usize = 64;

/// Dropping it releases an ACP agent. Either kind outlives a daemon that ends without that.
pub struct Host {
    orders: mpsc::UnboundedSender<Order>,
    release: Option<oneshot::Sender<()>>,
    /// Ends with [`Fact::Gone`].
    pub reports: mpsc::Receiver<Report>,
    pub marker: Marker,
    pub pid: Option<u32>,
    pub tmux: Option<Tmux>,
    /// The jobs that the agent has told of.
    declared: Vec<Job>,
    leftovers: Leftovers,
}

impl Host {
    /// Starts the agent's ACP program. It has no session until [`Host::open`].
    pub async fn acp(launch: Launch, holder: Holder) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(&launch);
        host.pid = acp::start(launch, holder, ports, released).await?;
        Ok(host)
    }

    /// Takes over the ACP agent that the last daemon left, or what remains of it.
    pub async fn adopt_acp(
        launch: Launch,
        holder: Holder,
        bookmark: &str,
        jobs: &[Job],
        unfinished: &Unfinished,
    ) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(&launch);
        host.pid = acp::adopt(launch, holder, bookmark, unfinished, ports, released).await?;
        host.leftovers.recall(jobs, host.pid).await;
        Ok(host)
    }

    /// The report with this bookmark is on disk, so what it came from can go.
    pub fn stored(&self, bookmark: String) {
        let _ = self.orders.send(Order::Stored(bookmark));
    }

    /// Starts the agent's own UI in tmux, in its session. `args` are the user's, for that UI.
    pub async fn terminal(
        launch: Launch,
        pane_dir: PaneDir,
        open: Open,
        args: Vec<String>,
    ) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(&launch);
        host.tmux = Some(pane_dir.address());
        host.pid = terminal::start(launch, pane_dir, open, args, ports, released).await?;
        Ok(host)
    }

    /// Takes over the pane that the last daemon left, or what remains of it.
    pub async fn adopt(
        launch: Launch,
        pane_dir: PaneDir,
        bookmark: &str,
        jobs: &[Job],
    ) -> Result<Host, Failure> {
        let (mut host, ports, released) = Host::new(&launch);
        host.tmux = Some(pane_dir.address());
        host.pid = terminal::adopt(launch, pane_dir, bookmark, ports, released).await?;
        host.leftovers.recall(jobs, host.pid).await;
        Ok(host)
    }

    /// For a task of the caller's own, which gets the ports, and hears of the agent's release.
    pub fn new(launch: &Launch) -> (Host, Ports, oneshot::Receiver<()>) {
        let (orders, their_orders) = mpsc::unbounded_channel();
        let (their_reports, reports) = mpsc::channel(REPORT_BACKLOG);
        let (release, released) = oneshot::channel();
        let marker = launch.marker.clone();
        let leftovers =
            Leftovers::new(marker.clone(), launch.agent.profile_of_its_kind().declares_jobs());
        let host = Host {
            orders,
            release: Some(release),
            reports,
            marker,
            pid: None,
            tmux: None,
            declared: Vec::new(),
            leftovers,
        };
        (host, Ports { orders: their_orders, reports: their_reports }, released)
    }

    /// Adds to `reports` the jobs that only the agent's processes show.
    pub async fn add_leftovers(&mut self, reports: &mut [Report]) {
        for report in reports {
            self.pid = report.pid.or(self.pid);
            for fact in std::mem::take(&mut report.facts) {
                if let Fact::Jobs(declared) = fact {
                    self.declared = declared;
                    report.facts.push(self.jobs());
                    continue;
                }
                if self.leftovers.hear(&fact) {
                    self.leftovers.look(self.pid, true).await;
                    report.facts.push(self.jobs());
                }
                report.facts.push(fact);
            }
        }
    }

    /// When [`Host::look_for_jobs`] is next due.
    pub fn next_look(&self) -> Option<tokio::time::Instant> {
        self.leftovers.next_look
    }

    /// Gives the jobs if they have changed.
    pub async fn look_for_jobs(&mut self) -> Option<Fact> {
        let before = self.leftovers.jobs();
        self.leftovers.look(self.pid, false).await;
        (self.leftovers.jobs() != before).then(|| self.jobs())
    }

    fn jobs(&self) -> Fact {
        Fact::Jobs([self.declared.clone(), self.leftovers.jobs()].concat())
    }

    /// Whether the agent starts and is signed in.
    pub async fn check(&mut self) -> Result<(), Failure> {
        let (reply, verdict) = oneshot::channel();
        let _ = self.orders.send(Order::Check(reply));
        match verdict.await {
            Ok(verdict) => verdict,
            Err(_) => Err(self.end().await.unwrap_or_else(crate::failure::exited)),
        }
    }

    pub fn open(&self, open: Open) {
        let _ = self.orders.send(Order::Open(open));
    }

    pub fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Release => drop(self.release.take().map(|release| release.send(()))),
            effect => drop(self.orders.send(Order::Do(effect))),
        }
    }

    /// Releases the agent and waits until it is gone. Returns why it failed, if it did.
    pub async fn end(&mut self) -> Option<Failure> {
        self.perform(Effect::Release);
        while let Some(mut report) = self.reports.recv().await {
            if let Some(Fact::Gone { failure, .. }) = report.facts.pop() {
                return failure;
            }
        }
        None
    }
}

use std::io::{BufRead, Read, Write};
use std::net::Shutdown;

use clap::Args;
use tote_daemon::Start;
use tote_rpc::api::{Hello, LINK_VERSION, Request};
use tote_rpc::{Context, Result, wire};

use crate::connection::Tote;
use crate::streams;

/// Serve another machine on standard input and output, starting the daemon if need be
#[derive(Args)]
#[command(
    after_help = "Example:\n  tote machine add pod --command 'kubectl exec -i POD -- tote link'"
)]
pub(crate) struct Link {}

impl Link {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let mut first = Vec::new();
        let most = streams::GREETING.len() as u64;
        std::io::stdin().lock().take(most).read_until(b'\n', &mut first).context("the link")?;
        if first == streams::GREETING.as_bytes() {
            return streams::serve().await;
        }
        let mut daemon = tote.start(Start::Unattended).await?.into_std().context("the socket")?;
        daemon.set_nonblocking(false).context("the socket")?;
        // Whatever the other end says first, the daemon knows it for another machine.
        let hello =
            wire::request(None, Hello::METHOD, &wire::raw(&Hello { link_version: LINK_VERSION }));
        daemon.write_all(hello.as_bytes()).context("the socket")?;
        let mut upstream = daemon.try_clone().context("the socket")?;
        std::thread::spawn(move || {
            let _ = relay(first.chain(std::io::stdin()), &mut upstream);
            upstream.shutdown(Shutdown::Write)
        });
        // A login script may have left half a line.
        relay(b"\n".chain(daemon), std::io::stdout()).context("the link")
    }
}

/// `io::copy` would splice, which holds a pipe's lock while it waits.
fn relay(mut from: impl Read, mut to: impl Write) -> std::io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count]).and_then(|()| to.flush())?;
    }
    Ok(())
}

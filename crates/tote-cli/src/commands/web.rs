use clap::Args;
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use serde_json::json;
use tote_core::Name;
use tote_rpc::{Result, api};

use crate::connection::Tote;
use crate::output::{Stream, Style, say};

/// Serve a page with every chat, in the background, and print its address
#[derive(Args)]
#[command(after_help = "Example:\n  tote web\n  tote web --on cloud\n  tote web --listen \
                        \"$(tailscale ip -4):8683\"")]
pub(crate) struct Web {
    /// Serve it on that machine, where it stays up while this one sleeps
    #[arg(long, value_name = "MACHINE")]
    on: Option<Name>,
    /// [default: as before, at first 127.0.0.1:8683]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Answer under this host name too, as behind a proxy
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Make a new token, so that the old address stops working
    #[arg(long)]
    rotate: bool,
    /// Stop serving it
    #[arg(long, conflicts_with = "listen")]
    stop: bool,
}

impl Web {
    pub(super) async fn run(self, tote: &Tote) -> Result<()> {
        let url = tote
            .call(&api::Web {
                on: self.on.clone(),
                listen: self.listen,
                hosts: self.host,
                rotate: self.rotate,
                stop: self.stop,
            })
            .await?;
        tote.report(json!({"url": url}), |_| {
            if let Some(code) = url
                .as_ref()
                .filter(|_| Stream::Out.is_terminal())
                .and_then(|url| QrCode::new(url).ok())
            {
                // Black on white in any terminal, which is what cameras look for.
                for line in code.render::<Dense1x2>().build().lines() {
                    Stream::Out.raw(&format!("\x1b[30;107m{line}\x1b[0m\n"));
                }
            }
            say(url.as_deref().unwrap_or("The page is no longer served."));
            let plain_address = url.as_ref().and_then(|url| url.strip_prefix("http://"));
            let port = plain_address.and_then(|rest| rest.split('/').next()?.rsplit(':').next());
            if let Some((machine, port)) = self.on.as_ref().zip(port) {
                let advice = format!(
                    "A phone's notices need HTTPS: run `tailscale serve --bg {port}` on \
                     {machine}, and set `notify_page` there to the address that it prints."
                );
                Stream::Err.line(Style::Dim, advice);
            }
        })
    }
}

//! Keeping the page up: its address and token are stored, so it comes back with each daemon.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tote_rpc::{Code, Context, Result, api};

use crate::chats::{Here, push};
use crate::route::Caller;
use crate::store::tables::Table;

const WEB: Table<Site> = Table::named("services");

const KEY: &str = "web";
const DEFAULT_ADDRESS: &str = "127.0.0.1:8683";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Site {
    on: bool,
    listen: Option<String>,
    token: String,
    hosts: Vec<String>,
}

/// Opens a connection to this daemon.
pub(crate) type Connector = Box<dyn Fn() -> tote_rpc::Client + Send + Sync>;

pub(crate) struct Web {
    here: Arc<Here>,
    connect: Connector,
    serving: tokio::sync::Mutex<Option<Serving>>,
}

struct Serving {
    site: Site,
    task: JoinHandle<()>,
    /// Browsers keep their connections, so ending those takes ending the page's way to the daemon.
    client: tote_rpc::Client,
}

impl Web {
    pub(crate) fn new(here: &Arc<Here>, connect: Connector) -> Web {
        Web { here: here.clone(), connect, serving: tokio::sync::Mutex::default() }
    }

    pub(crate) async fn resume(&self) {
        let site = self.here.store.read(|db| WEB.get(db, KEY)).await;
        if site.is_ok_and(|site| site.is_some_and(|site| site.on))
            && let Err(error) = self.change(api::Web::default()).await
        {
            tracing::error!("the page: {error}");
        }
    }

    pub(crate) async fn serve(
        &self,
        caller: &Caller,
        mut request: api::Web,
    ) -> Result<Option<String>> {
        let machine = request.on.take().filter(|name| name.as_str() != api::HERE);
        if let Some(machine) = machine.filter(|_| !caller.is_link()) {
            return caller.links.named(machine.as_str())?.client().await?.call(&request).await;
        }
        let url = self.change(request).await?;
        // Whoever asks from elsewhere needs the address by which a phone reaches it.
        let origin = self.here.config.get().notify_page.clone().filter(|_| caller.is_link());
        let token = url.as_ref().and_then(|url| url.split('/').nth(3));
        Ok(origin.zip(token).map(|(origin, token)| format!("{origin}/{token}/")).or(url))
    }

    async fn change(&self, request: api::Web) -> Result<Option<String>> {
        let here = &self.here;
        let mut serving = self.serving.lock().await;
        let mut site = here.store.read(|db| WEB.get(db, KEY)).await?.unwrap_or_default();
        site.on = !request.stop;
        site.listen = request.listen.or(site.listen);
        site.hosts.extend(request.hosts);
        if request.rotate || site.token.is_empty() {
            site.token = uuid::Uuid::new_v4().simple().to_string();
        }
        // An address that cannot be had changes nothing.
        if let Some(address) = site.listen.as_ref().filter(|_| site.on) {
            let own_port = |old: &Serving| {
                old.site.listen.as_ref().and_then(|own| own.rsplit(':').next())
                    == address.rsplit(':').next()
            };
            let tried = address
                .rsplit_once(':')
                .filter(|_| serving.as_ref().is_some_and(own_port))
                .map_or(address.clone(), |(host, _)| format!("{host}:0"));
            listen(&tried).await?;
        }
        if request.rotate {
            push::forget_all(here).await?;
        }
        if let Some(old) = serving.take_if(|serving| serving.site != site) {
            old.client.close("the page has been stopped");
            old.task.abort();
            let _ = old.task.await;
        }
        if site.on && serving.is_none() {
            let listener = listen(site.listen.as_deref().unwrap_or(DEFAULT_ADDRESS)).await?;
            site.listen = Some(listener.local_addr().context("the page")?.to_string());
            let client = (self.connect)();
            let hosts = [site.hosts.clone(), vec![here.hostname.clone()]].concat();
            let task =
                tokio::spawn(tote_web::serve(listener, client.clone(), site.token.clone(), hosts));
            *serving = Some(Serving { site: site.clone(), task, client });
        }
        let address = site
            .listen
            .as_ref()
            .and_then(|address| address.parse::<SocketAddr>().ok())
            .filter(|_| site.on);
        let url = address.map(|address| match address.ip().is_unspecified() {
            true => format!("http://{}:{}/{}/", here.hostname, address.port(), site.token),
            false => format!("http://{address}/{}/", site.token),
        });
        here.store.write(move |db| WEB.put(db, KEY, &site)).await.map(|()| url)
    }
}

async fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|cause| {
        Code::Usage
            .error(format!("cannot listen on {address}: {cause}"))
            .hint("choose an address and a port, as in --listen 127.0.0.1:9000")
    })
}

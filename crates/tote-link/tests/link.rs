//! Both ends of a link, in one process.

use std::sync::Arc;

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tote_link::{Connection, Inbound, Stream, receive, send};
use tote_rpc::api::{LINK_VERSION, Shutdown};
use tote_rpc::wire::{self, Line, Reader};
use tote_rpc::{Code, Result};

async fn answer_every_request(control: Stream) {
    let (from, mut to) = tokio::io::split(control);
    let mut reader = Reader::new(from);
    while let Ok(Some(Line::Message(request))) = reader.next().await {
        let answer = wire::response(&request.id.unwrap(), Ok(wire::raw(&())));
        to.write_all(answer.as_bytes()).await.unwrap();
        to.flush().await.unwrap();
    }
}

async fn serve(pipe: DuplexStream, banner: Vec<u8>, inbound: Arc<Inbound>) {
    let (from, mut to) = tokio::io::split(pipe);
    let mut reader = Reader::new(from);
    reader.next().await.unwrap();
    let identity = json!({
        "id": "far", "hostname": "far", "version": "1", "linkVersion": LINK_VERSION,
        "pid": 1, "socket": "",
    });
    let answer = wire::response(&0.into(), Ok(wire::raw(&identity)));
    if to.write_all(&[&banner, answer.as_bytes()].concat()).await.is_ok() {
        tote_link::serve(reader.into_rest(), to, &inbound, answer_every_request).await;
    }
}

async fn link_after(banner: &[u8]) -> Result<(Connection, Arc<Inbound>)> {
    let (near, far) = tokio::io::duplex(4096);
    let inbound = Arc::<Inbound>::default();
    tokio::spawn(serve(far, banner.into(), inbound.clone()));
    let (from, to) = tokio::io::split(near);
    Ok((Connection::dial(from, to).await?.0, inbound))
}

#[tokio::test]
async fn a_login_may_print_a_banner_but_not_without_end() {
    let (link, _) = link_after(b"Welcome\n{\"motd\": 1}\n").await.unwrap();
    link.call(&Shutdown {}).await.unwrap();
    let error = link_after(&b"Welcome\n".repeat(200_000)).await.err().unwrap();
    assert!(error.message.contains("answers nothing"), "{error}");
}

#[tokio::test]
async fn a_request_passes_bulk_data_that_nobody_reads() {
    let (link, inbound) = link_after(b"").await.unwrap();
    let (id, mut stream) = link.open().await.unwrap();
    let writing = tokio::spawn(async move { stream.write_all(&vec![7; 8 << 20]).await });
    let mut far = inbound.claim(id).await.unwrap();
    assert_eq!(far.read_u8().await.unwrap(), 7);

    link.call(&Shutdown {}).await.unwrap();
    assert!(!writing.is_finished());
    far.read_exact(&mut vec![0; (8 << 20) - 1]).await.unwrap();
}

#[tokio::test]
async fn the_end_of_a_link_ends_its_streams_on_both_sides() {
    let (link, inbound) = link_after(b"").await.unwrap();
    let (id, mut near) = link.open().await.unwrap();
    let mut far = inbound.claim(id).await.unwrap();
    send(&mut far, &"plum").await.unwrap();
    assert_eq!(receive::<String>(&mut near).await.unwrap(), "plum");

    link.control.close("the test has hung up");
    for stream in [&mut near, &mut far] {
        let error = tote_rpc::Error::from(receive::<String>(stream).await.unwrap_err());
        assert_eq!(error.code, Code::Unreachable);
    }
}

//! The page, in headless Chromium, and its door.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::{assert_has, laptop, pair, text};

fn use_the_page(size: &str) {
    let (laptop, server) = pair();
    let served = laptop.tote("web --listen 127.0.0.1:0");
    laptop.node(include_str!("page.mjs"), &format!("{} {size}", text(&served["url"])));
    let turns = server.log("web").field("turn_ended", "outcome").join(" ");
    assert_eq!(turns, "cut completed completed");
}

#[test]
fn on_a_phone_a_chat_is_created_prompted_approved_and_moved() {
    use_the_page("390 844");
}

#[test]
fn on_a_desktop_a_chat_is_created_prompted_approved_and_moved() {
    use_the_page("1280 800");
}

/// With a body, a POST. `headers` may name another host.
fn request(url: &str, headers: &str, body: &str) -> String {
    let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
    let host =
        if headers.contains("Host:") { String::new() } else { format!("Host: {address}\r\n") };
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    let method = if body.is_empty() { "GET" } else { "POST" };
    write!(stream, "{method} /{path} HTTP/1.1\r\n{host}{headers}Connection: close\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn without_the_token_or_from_another_site_a_request_gets_nothing() {
    let laptop = laptop();
    let url = text(&laptop.tote("web --listen 127.0.0.1:0")["url"]).to_owned();
    let (root, list) =
        (url.trim_end_matches('/').rsplit_once('/').unwrap().0, format!("{url}api/list"));
    assert_has(request(&url, "", ""), "default-src 'none'");
    assert_has(request(&list, "", "{}"), r#""name":"c""#);
    assert_has(request(&format!("{url}api/machine_add"), "", "{}"), "cannot do that");

    let nothing = |answer: String| {
        assert!(answer.starts_with("HTTP/1.1 404") && answer.ends_with("\r\n\r\n"), "{answer}")
    };
    [("/", ""), ("/app.js", ""), ("/guess/", ""), ("/guess/api/list", "{}")]
        .iter()
        .for_each(|(path, body)| nothing(request(&format!("{root}{path}"), "", body)));
    ["Host: evil.example\r\n", "Origin: http://evil.example\r\n", "Origin: null\r\n"]
        .iter()
        .for_each(|header| assert_has(request(&list, header, "{}"), "HTTP/1.1 403"));

    assert_eq!(text(&laptop.tote("web --host proxy.example")["url"]), url);
    assert_has(request(&list, "Host: proxy.example\r\n", "{}"), "HTTP/1.1 200");
    laptop.fails(2, "web --listen nonsense");
    assert_has(request(&url, "", ""), "HTTP/1.1 200");
    let rotated = laptop.tote("web --rotate");
    nothing(request(&url, "", ""));
    assert_has(request(text(&rotated["url"]), "", ""), "HTTP/1.1 200");
}

//! The remote cache, against mocks of proxies, of S3's errors and of slow servers.

use super::remote::{SECRET, build_on, model_of_two_parts};
use super::*;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A server on this machine, with the head of each request that it has had.
pub(super) struct Mock {
    pub(super) port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// As a proxy it forwards nothing, and plays the server at the tunnel's end itself.
    pub(super) fn start(
        answer: impl Fn(&str, &TcpStream) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = mock.requests.clone();
        let serve = move |mut stream: &TcpStream| loop {
            greet_socks_client(stream)?;
            let request = read_request(stream)?;
            requests.lock().unwrap().push(request.clone());
            if !request.starts_with("CONNECT") {
                return answer(&request, stream);
            }
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        };
        std::thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(serve(&it))));
        mock
    }

    pub(super) fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub(super) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Does nothing for a client that starts with HTTP.
fn greet_socks_client(mut stream: &TcpStream) -> io::Result<()> {
    let mut message = [0; 64];
    if stream.peek(&mut message)? > 0 && message[0] == 5 {
        // No password is needed; then, the connection is made.
        for answer in [&[5, 0][..], &[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]] {
            let _ = stream.read(&mut message)?;
            stream.write_all(answer)?;
        }
    }
    Ok(())
}

fn read_request(mut stream: &TcpStream) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    if head.iter().any(|line| line == "expect: 100-continue") {
        stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
    }
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    io::copy(&mut reader.take(length.unwrap_or(0)), &mut io::sink())?;
    if head.is_empty() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(head.join("\n")) }
}

fn head(status: u16, length: usize) -> String {
    format!(
        "HTTP/1.1 {status} -\r\nconnection: close\r\netag: t\r\ncontent-length: {length}\r\n\r\n"
    )
}

pub(super) fn reply(mut stream: &TcpStream, status: u16, body: &str) -> io::Result<()> {
    stream.write_all((head(status, body.len()) + body).as_bytes())
}

#[test]
fn proxies_are_chosen_by_scheme_and_passed_by_for_exceptions() {
    let desk = Desk::new();
    let [store, proxy] = [(); 2].map(|()| Mock::start(|_, stream| reply(stream, 404, "")));
    let remote = format!("{} --remote-read-only", store.url());
    let url = proxy.url();
    let socks_url = url.replace("http", "socks5h");
    for (machine, (variables, is_proxied)) in [
        (&[("http_proxy", &*url)][..], true),
        (&[("ALL_PROXY", &url), ("NO_PROXY", "127.0.1.0/24, .test")], true),
        (&[("all_proxy", &socks_url)], true),
        (&[("HTTPS_PROXY", &url)], false),
        (&[("HTTP_PROXY", &url), ("NO_PROXY", ".test, 127.0.0.0/8")], false),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(build_on(&desk, &machine.to_string(), &remote, variables).1, "");
        assert_eq!(proxy.take_requests().is_empty(), !is_proxied, "{variables:?}");
        assert_eq!(store.take_requests().is_empty(), is_proxied, "{variables:?}");
    }
    let malformed = format!("gopher://user:{SECRET}@127.0.0.1:{}", proxy.port);
    let (_, warnings) = build_on(&desk, "misled", &remote, &[("http_proxy", &malformed)]);
    assert!(warnings.contains("HTTP_PROXY is not") && store.take_requests().is_empty());
}

/// Sends pieces of this size, 20 ms apart, until the client leaves.
fn trickle(mut stream: &TcpStream, bytes: &[u8], piece: usize) -> io::Result<()> {
    bytes.chunks(piece).try_for_each(|piece| {
        std::thread::sleep(Duration::from_millis(20));
        stream.write_all(piece)
    })
}

#[test]
fn a_server_that_trickles_is_timed_out_and_a_slow_one_is_not() {
    let desk = Desk::new();
    desk.build("--cache-dir origin");
    let entry = fs::read(&desk.files("origin/bundles-1")[0]).unwrap();
    let whole = [head(200, entry.len()).as_bytes(), &entry].concat();
    let head_bytes = whole.len() - entry.len();
    for prompt_bytes in [0, head_bytes + 100] {
        let whole = whole.clone();
        let server = Mock::start(move |_, mut stream| {
            stream.write_all(&whole[..prompt_bytes])?;
            trickle(stream, &whole[prompt_bytes..], 1)
        });
        let remote = format!("{} --remote-timeout 0.3", server.url());
        let (report, warnings) = build_on(&desk, &prompt_bytes.to_string(), &remote, &[]);
        assert!(report["cache"] == "miss" && warnings.contains("timed out"), "{warnings}");
    }
    let server = Mock::start(move |_, stream| trickle(stream, &whole, whole.len() / 120));
    let remote = format!("{} --remote-timeout 2", server.url());
    assert_eq!(build_on(&desk, "patient", &remote, &[]).0["remote"], true);
}

fn s3_error(code: &str) -> String {
    format!(
        "<?xml version=\"1.0\"?>\n<Error><Code>{code}</Code><Token-0>{SECRET}</Token-0></Error>"
    )
}

#[test]
fn the_code_of_an_s3_error_is_shown() {
    let desk = Desk::new();
    for (status, code) in [(400, "ExpiredToken"), (404, "NoSuchBucket"), (503, "SlowDown")] {
        let server = Mock::start(move |_, stream| reply(stream, status, &s3_error(code)));
        let remote = format!("s3://bucket?endpoint={} --remote-read-only", server.url());
        let (_, warnings) = build_on(&desk, code, &remote, &[]);
        assert!(warnings.contains(code), "{warnings}");
    }
}

#[test]
fn a_large_bundle_goes_to_s3_in_parts_which_a_failure_does_not_leave_behind() {
    let server = Mock::start(|request, stream| match request {
        _ if request.starts_with("GET") => reply(stream, 404, &s3_error("NoSuchKey")),
        _ if request.contains("?uploads") => reply(stream, 200, "<R><UploadId>7</UploadId></R>"),
        _ if request.starts_with("POST") => reply(stream, 200, &s3_error("InternalError")),
        _ => reply(stream, 200, ""),
    });
    let desk = Desk::with(&model_of_two_parts());
    let remote = format!("s3://bucket?endpoint={}", server.url());
    let (_, warnings) = build_on(&desk, "machine", &remote, &[]);
    assert!(warnings.contains("InternalError"), "{warnings}");
    let of_upload = server.take_requests().into_iter().filter(|line| line.contains("uploadId=7"));
    let methods = Vec::from_iter(of_upload.map(|line| line.split(' ').next().unwrap().to_owned()));
    assert_eq!(methods, ["PUT", "PUT", "POST", "POST", "POST", "DELETE"]);
}

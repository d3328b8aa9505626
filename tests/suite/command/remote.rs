//! The remote cache, against nginx and rclone on this machine, and against servers that misbehave.

use super::*;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

pub(super) const SECRET: &str = "hunter2";

/// A server that this test has started.
pub(super) struct Server {
    process: Child,
    pub(super) port: u16,
}

impl Server {
    pub(super) fn start(command_for: impl Fn(u16) -> Command) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let process =
            command_for(port).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let mut server = Self { process, port };
        for _ in 0..600 {
            assert!(server.process.try_wait().unwrap().is_none(), "the server has exited");
            if TcpStream::connect(("127.0.0.1", port)).is_ok() {
                return server;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        panic!("the server does not listen");
    }

    /// Serves the desk's `store` folder to the user `builder`, by WebDAV.
    fn nginx(desk: &Desk, listen: &str, settings: &str) -> Option<Self> {
        let program = tools::program("nginx")?;
        desk.write("users", format!("builder:{{PLAIN}}{SECRET}\n"));
        fs::create_dir(desk.0.join("store")).unwrap();
        let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporary = kinds.map(|kind| format!("{kind}_temp_path {kind};")).concat();
        Some(Self::start(|port| {
            let configuration = format!(
                "daemon off; master_process off; user root; pid nginx.pid; events {{}}
                 http {{ access_log off; {temporary}
                   server {{ listen 127.0.0.1:{port} {listen}; root .; dav_methods PUT; {settings}
                     auth_basic cache; auth_basic_user_file users; }} }}"
            );
            desk.write("nginx.conf", configuration);
            let mut command = Command::new(&program);
            command.arg("-p").arg(&*desk.0).args(["-c", "nginx.conf", "-e", "errors.log"]);
            command
        }))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

/// Builds on a machine with this name, whose cache is empty at first.
#[track_caller]
pub(super) fn build_on(
    desk: &Desk,
    machine: &str,
    remote: &str,
    variables: &[(&str, &str)],
) -> (Json, String) {
    let line =
        format!("build model.onnx {ONE_TARGET} --json -o {machine}.migx --cache-dir {machine}");
    let mut command = desk.command(&format!("{line} --remote-cache {remote}"));
    let outcome = command.envs(variables.iter().copied()).outcome();
    assert!(!(outcome.stdout.clone() + &outcome.stderr).contains(SECRET), "{outcome}");
    (outcome.json(), outcome.stderr)
}

/// A model whose bundle is large enough to be sent only after the server has agreed to take it.
fn large_model(value: f64) -> Model {
    let model = Model::new(18);
    let weights =
        model.constant(Tensor::from_fn(F32, &[500_000], |position| value + position as f64));
    model.output(model.op("Add", [model.input("x", F32, "500000"), weights]));
    model
}

/// What every kind of store must do. `folder` is where the server keeps its objects.
fn shares_builds(desk: &Desk, folder: &str, url: &str, variables: &[(&str, &str)]) {
    let build = |machine: &str, flags: &str| {
        let (report, warnings) = build_on(desk, machine, &format!("{url} {flags}"), variables);
        (format!("{} {} {}", report["cache"], report["remote"], report["compiled"]), warnings)
    };
    let quietly = |summary: &str| (summary.to_owned(), String::new());
    large_model(1.0).save(&desk.0.join("model.onnx"));
    assert_eq!(build("first", ""), quietly("\"miss\" false 1"));
    assert_eq!(build("second", ""), quietly("\"hit\" true 0"));
    assert_eq!(build("second", ""), quietly("\"hit\" false 0"));
    assert!(desk.read("first.migx") == desk.read("second.migx"));

    let objects = desk.files(folder);
    let mut damaged = fs::read(&objects[0]).unwrap();
    damaged[70_000] ^= 1;
    fs::write(&objects[0], damaged).unwrap();
    let (summary, warnings) = build("third", "");
    assert!(summary == "\"miss\" false 0" && warnings.contains("damaged"), "{summary} {warnings}");
    assert_eq!(build("fourth", ""), quietly("\"hit\" true 0"));
    assert!(desk.read("first.migx") == desk.read("third.migx"));

    large_model(2.0).save(&desk.0.join("model.onnx"));
    assert_eq!(build("reader", "--remote-read-only"), quietly("\"miss\" false 0"));
    assert_eq!(desk.files(folder), objects);
    assert_eq!(build("reader", ""), quietly("\"hit\" false 0"));
    assert_eq!(build("fifth", ""), quietly("\"hit\" true 0"));
    large_model(3.0).save(&desk.0.join("model.onnx"));
}

#[test]
fn nginx_shares_builds() {
    let desk = Desk::new();
    let settings = "client_max_body_size 0; location /small/ { client_max_body_size 1m; }";
    let Some(server) = Server::nginx(&desk, "", settings) else { return };
    let url = |password: &str, path: &str| {
        format!("http://builder:{password}@127.0.0.1:{}/{path}", server.port)
    };
    shares_builds(&desk, "store", &url(SECRET, "store"), &[]);

    let (_, warnings) = build_on(&desk, "stranger", &url(&format!("{SECRET}x"), "store"), &[]);
    assert!(warnings.contains("401") && warnings.contains("credentials"), "{warnings}");
    fs::create_dir(desk.0.join("small")).unwrap();
    let (_, warnings) = build_on(&desk, "limited", &url(SECRET, "small"), &[]);
    assert!(warnings.contains("413"), "{warnings}");
}

#[test]
fn the_sample_pipeline_shares_its_builds() {
    let desk = Desk::new();
    let Some(server) = Server::nginx(&desk, "", "") else { return };
    let url = format!("http://builder:{SECRET}@127.0.0.1:{}/store", server.port);
    let Some(first) = manual::run_pipeline(&url) else { return };
    let second = manual::run_pipeline(&url).unwrap();
    assert_eq!((&first["remote"], &second["remote"]), (&false.into(), &true.into()));
    assert_eq!(first["digest"], second["digest"]);
}

/// Makes `key.pem`, and `certificate.pem` for a server on this machine.
pub(super) fn make_certificate(desk: &Desk) -> Option<()> {
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem \
                   -subj /CN=server -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let mut openssl = Command::new(tools::program("openssl")?);
    openssl.args(request.split_whitespace()).current_dir(&*desk.0).outcome().succeeds();
    Some(())
}

#[test]
fn https_needs_a_trusted_certificate() {
    let desk = Desk::new();
    let Some(()) = make_certificate(&desk) else { return };
    let settings = "ssl_certificate certificate.pem; ssl_certificate_key key.pem;";
    let Some(server) = Server::nginx(&desk, "ssl", settings) else { return };
    let url = format!("https://builder:{SECRET}@127.0.0.1:{}/store", server.port);
    let (_, warnings) = build_on(&desk, "wary", &url, &[("SSL_CERT_FILE", "")]);
    assert!(warnings.contains("certificate") && desk.files("store").is_empty(), "{warnings}");
    let trusting = [("SSL_CERT_FILE", "certificate.pem")];
    assert_eq!(build_on(&desk, "first", &url, &trusting).1, "");
    assert_eq!(build_on(&desk, "second", &url, &trusting).0["remote"], true);
}

#[test]
fn s3_shares_builds() {
    let Some(rclone) = tools::program("rclone") else { return };
    let desk = Desk::new();
    fs::create_dir_all(desk.0.join("s3/bucket")).unwrap();
    let server = Server::start(|port| {
        let mut command = Command::new(&rclone);
        let line = format!(
            "serve s3 s3 --addr 127.0.0.1:{port} --auth-key builder,{SECRET} --dir-cache-time 0s --config none.conf --cache-dir rclone"
        );
        command.env_clear().current_dir(&*desk.0).args(line.split(' '));
        command
    });
    let endpoint = format!("http://127.0.0.1:{}", server.port);
    let keys = |secret| {
        [
            ("AWS_ACCESS_KEY_ID", "builder"),
            ("AWS_SECRET_ACCESS_KEY", secret),
            ("AWS_ENDPOINT_URL", &endpoint),
        ]
    };
    let url = format!("s3://bucket/team?endpoint={endpoint}");
    shares_builds(&desk, "s3/bucket/team", &url, &keys(SECRET));
    let (_, warnings) = build_on(&desk, "stranger", &url, &keys("hunter2x"));
    assert!(warnings.contains("403") && !warnings.contains("X-Amz"), "{warnings}");
    assert!(warnings.contains("(SignatureDoesNotMatch)"), "{warnings}");

    model_of_two_parts().save(&desk.0.join("model.onnx"));
    assert_eq!(build_on(&desk, "sender", &url, &keys(SECRET)).1, "");
    assert_eq!(build_on(&desk, "receiver", &url, &keys(SECRET)).0["remote"], true);
}

/// Its bundle is just over the 64 MiB that go to S3 in one request.
pub(super) fn model_of_two_parts() -> Model {
    let model = Model::new(18);
    let bytes = b"0123456".repeat(9_600_000);
    let table = model.constant(Tensor::from_bytes(U8, &[bytes.len()], bytes));
    model.output(model.op("Gather", [table, model.input("positions", I64, "4")]));
    model
}

/// Gives every request this answer, or none. Returns the URL, and the count of requests.
fn misbehaving_server(answer: Option<&'static str>) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://user:{SECRET}@{}/?token={SECRET}", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    std::thread::spawn(move || {
        let mut held = Vec::new();
        for mut stream in listener.incoming().flatten() {
            count.fetch_add(1, SeqCst);
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            match answer {
                Some(answer) => drop(stream.write_all(answer.as_bytes())),
                None => held.push(stream),
            }
        }
    });
    (url, requests)
}

#[test]
fn a_broken_server_costs_three_attempts_and_one_warning() {
    let desk = Desk::new();
    let answers = [
        (None, "timed out"),
        (Some(""), "remote cache"),
        (Some("SSH-2.0\r\n\r\n"), "HTTP"),
        (Some("HTTP/1.1 503 Busy\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"), "503"),
    ];
    for (machine, (answer, phrase)) in answers.into_iter().enumerate() {
        let (url, requests) = misbehaving_server(answer);
        let timeout = if answer.is_some() { 30.0 } else { 0.5 };
        let (report, warnings) = build_on(
            &desk,
            &machine.to_string(),
            &format!("{url} --remote-timeout {timeout}"),
            &[],
        );
        assert_eq!(report["cache"], "miss");
        assert!(warnings.contains(phrase) && warnings.lines().count() == 1, "{warnings}");
        assert_eq!(requests.load(SeqCst), 3);
    }
}

#[test]
fn redirects_are_not_followed() {
    let answer = "HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let (url, requests) = misbehaving_server(Some(answer));
    let (_, warnings) =
        build_on(&Desk::new(), "machine", &format!("{url} --remote-read-only"), &[]);
    assert!(warnings.contains("redirects are not followed"), "{warnings}");
    assert_eq!(requests.load(SeqCst), 1);
}

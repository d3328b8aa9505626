//! `push` and `pull`, against Docker's registry on this machine, and beside `oras`.

use super::remote::{SECRET, Server, make_certificate};
use super::remote_mocks::{Mock, reply};
use super::*;
use serde_json::json;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

const MATRIX_BYTES: u64 = 1 << 20;
/// `builder:hunter2`, in base64.
const LOGIN: &str = "YnVpbGRlcjpodW50ZXIy";

/// Keeps its blobs in the desk's `store` folder. `settings` are variables that configure it.
fn start_registry(desk: &Desk, settings: &[(&str, &str)]) -> Option<Server> {
    let program = tools::program("docker-registry")?;
    Some(Server::start(|port| {
        let configuration = json!({
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": desk.0.join("store")}},
            "http": {"addr": format!("127.0.0.1:{port}")},
        });
        desk.write("registry.yml", configuration.to_string());
        let mut command = Command::new(&program);
        command.env_clear().envs(settings.iter().copied()).current_dir(&*desk.0);
        command.args(["serve", "registry.yml"]);
        command
    }))
}

fn name_at(port: u16, tag: &str) -> String {
    format!("127.0.0.1:{port}/team/model:{tag}")
}

/// Holds `old.migx`, a chain of four matrices, and `new.migx`, in which the second is another.
fn desk_with_two_versions() -> Desk {
    let desk = Desk::new();
    for (name, seeds) in [("old", [1, 2, 3, 4]), ("new", [1, 5, 3, 4])] {
        let model = Model::new(18);
        let product = seeds.iter().fold(model.input("x", F32, "1,512"), |x, &seed| {
            let matrix = model.constant(Tensor::random(F32, &[512, 512], seed));
            model.op("Relu", [model.op("MatMul", [x, matrix])])
        });
        model.output(product);
        model.save(&desk.0.join("model.onnx"));
        desk.build(&format!("-o {name}.migx"));
    }
    desk
}

/// The files at any depth, the largest first.
fn files_within(folder: &Path) -> Vec<(u64, PathBuf)> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => files.extend(files_within(&path)),
            false => files.push((path.metadata().unwrap().len(), path)),
        }
    }
    files.sort_by(|first, second| second.cmp(first));
    files
}

fn moved(report: &Json) -> u64 {
    report["moved_bytes"].as_u64().unwrap()
}

#[test]
fn a_changed_matrix_moves_alone() {
    let desk = desk_with_two_versions();
    let Some(registry) = start_registry(&desk, &[]) else { return };
    let [old, new] = ["old", "new"].map(|tag| name_at(registry.port, tag));
    let stored = || files_within(&desk.0.join("store")).iter().map(|file| file.0).sum::<u64>();
    let one_matrix = MATRIX_BYTES..MATRIX_BYTES * 5 / 4;

    let first = desk.json(&format!("push old.migx {old}"));
    assert_eq!(first["bytes"], desk.read("old.migx").len());
    let before = stored();
    assert!(one_matrix.contains(&moved(&desk.json(&format!("push new.migx {new}")))));
    assert!(one_matrix.contains(&(stored() - before)));
    desk.write("renamed.migx", desk.read("old.migx"));
    let again = desk.json(&format!("push renamed.migx {}", name_at(registry.port, "again")));
    assert_eq!((&again["manifest_digest"], moved(&again)), (&first["manifest_digest"], 0));

    let pinned = first["reference"].as_str().unwrap();
    assert_eq!(desk.json(&format!("pull {pinned} -o out/model.migx")), first);
    assert!(desk.read("out/model.migx") == desk.read("old.migx"));
    for flags in ["-o out/model.migx", "-o out/other.migx --reuse old.migx"] {
        assert!(one_matrix.contains(&moved(&desk.json(&format!("pull {new} {flags}")))));
    }
    assert_eq!(moved(&desk.json(&format!("pull {new} -o out/model.migx"))), 0);
    let pulled = Vec::from_iter(desk.files("out").iter().map(|path| fs::read(path).unwrap()));
    assert!(pulled == [desk.read("new.migx"), desk.read("new.migx")]);

    let manual = fs::read_to_string(tools::repository().join("docs/shipping.md")).unwrap();
    assert!(first.as_object().unwrap().keys().all(|key| manual.contains(&format!("`{key}`"))));
}

/// A way to the registry that breaks every large transfer once `allowance` bytes have passed.
fn start_relay(registry: u16, allowance: Arc<AtomicU64>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let pass_on = move |mut from: &TcpStream, mut to: &TcpStream| {
        let mut buffer = [0; 16 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let spend = |left: u64| left.checked_sub(count as u64);
            let is_cut = count > 4096 && allowance.fetch_update(SeqCst, SeqCst, spend).is_err();
            if is_cut || to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    };
    std::thread::spawn(move || -> io::Result<()> {
        loop {
            let client = Arc::new(listener.accept()?.0);
            let server = Arc::new(TcpStream::connect(("127.0.0.1", registry))?);
            for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                let pass_on = pass_on.clone();
                std::thread::spawn(move || pass_on(&from, &to));
            }
        }
    });
    port
}

#[test]
fn a_transfer_that_is_cut_off_leaves_the_old_file_and_resumes() {
    let desk = desk_with_two_versions();
    let Some(registry) = start_registry(&desk, &[]) else { return };
    let allowance = Arc::new(AtomicU64::new(u64::MAX));
    let name = name_at(start_relay(registry.port, allowance.clone()), "latest");
    let pull = format!("pull {name} -o out/model.migx");
    desk.json(&format!("push old.migx {name}"));
    let within = |bytes: u64, line: &str| {
        allowance.store(bytes, SeqCst);
        desk.run(&format!("{line} --json"))
    };

    let push = format!("push new.migx {name}");
    within(MATRIX_BYTES / 2, &push).fails_with(&["cannot push", "a request to 127.0.0.1 failed"]);
    within(u64::MAX, &pull).succeeds();
    assert!(desk.read("out/model.migx") == desk.read("old.migx"), "the tag has not moved");
    within(u64::MAX, &push).succeeds();

    within(MATRIX_BYTES * 3 / 4, &pull).fails_with(&["cut off", "pull again to resume"]);
    assert!(desk.read("out/model.migx") == desk.read("old.migx"));
    // The rest of the matrix fits in this, and the whole would not.
    within(MATRIX_BYTES * 3 / 4, &pull).succeeds();
    assert!(desk.read("out/model.migx") == desk.read("new.migx"));
    assert_eq!(desk.files("out").len(), 1);
}

#[test]
fn a_damaged_layer_or_manifest_leaves_the_old_file() {
    let desk = desk_with_two_versions();
    let Some(registry) = start_registry(&desk, &[]) else { return };
    let name = name_at(registry.port, "latest");
    let pinned = desk.json(&format!("push new.migx {name}"))["reference"].clone();
    desk.write("out/model.migx", "the old file");
    let refuse = |name: &str, phrases: &[&str]| {
        desk.run(&format!("pull {name} -o out/model.migx")).fails_with(phrases);
        assert_eq!(desk.text("out/model.migx"), "the old file");
    };

    let files = files_within(&desk.0.join("store"));
    let layer = &files[0].1;
    let whole = fs::read(layer).unwrap();
    fs::write(layer, [&whole[..999], &[!whole[999]], &whole[1000..]].concat()).unwrap();
    refuse(&name, &["layer sha256:", "is damaged"]);
    fs::remove_file(layer).unwrap();
    refuse(&name, &["layer sha256:", "404"]);
    fs::write(layer, whole).unwrap();

    let text_of = |path: &PathBuf| fs::read_to_string(path).unwrap_or_default();
    let (_, manifest) = files.iter().find(|file| text_of(&file.1).contains("layers")).unwrap();
    let whole = text_of(manifest);
    fs::write(manifest, whole.replace("part0001", "part0009")).unwrap();
    refuse(pinned.as_str().unwrap(), &["is damaged"]);
    fs::write(manifest, whole).unwrap();

    refuse(&name_at(registry.port, "absent"), &["no such name or tag"]);
    desk.json(&format!("pull {name} -o out/model.migx"));
    assert!(desk.read("out/model.migx") == desk.read("new.migx"));
}

/// Stores a login for the registry as `docker login` does, and tries a push and a pull with it.
fn try_login(desk: &Desk, port: u16, entry: Json) -> [Outcome; 2] {
    let config = json!({"auths": {format!("127.0.0.1:{port}"): entry}});
    desk.write("docker/config.json", format!("\u{feff}{config}\r\n"));
    desk.write("pulled.migx", "the old file");
    let name = name_at(port, "latest");
    let outcomes = [format!("push model.migx {name}"), format!("pull {name} -o pulled.migx")]
        .map(|line| desk.command(&line).env("SSL_CERT_FILE", "certificate.pem").outcome());
    let is_pulled = outcomes[1].is_success();
    let expected = if is_pulled { desk.read("model.migx") } else { b"the old file".into() };
    assert!(desk.read("pulled.migx") == expected);
    for said in outcomes.iter().map(|outcome| outcome.stdout.clone() + &outcome.stderr) {
        assert!(!said.contains(SECRET) && !said.contains(LOGIN), "{said}");
    }
    outcomes
}

fn login_passes(desk: &Desk, port: u16, entry: Json) {
    for outcome in try_login(desk, port, entry) {
        outcome.succeeds();
    }
}

fn only_the_right_login_passes(desk: &Desk, port: u16) {
    login_passes(desk, port, json!({"auth": LOGIN}));
    for outcome in try_login(desk, port, json!({"username": "builder", "password": "other"})) {
        outcome.fails_with(&["401", "is wrong"]);
    }
    for outcome in try_login(desk, port, json!({})) {
        outcome.fails_with(&["401", "docker login"]);
    }
}

#[test]
fn a_password_goes_over_tls_and_may_come_from_a_helper() {
    let desk = Desk::new();
    let Some(()) = make_certificate(&desk) else { return };
    desk.write("users", "builder:$2b$04$X0YN92geVaQYSqOGArPpyuge0J/DLHS9KSXCni8sK494hloe.3/3i");
    let settings = [
        ("REGISTRY_AUTH", "{htpasswd: {realm: test, path: users}}"),
        ("REGISTRY_HTTP_TLS", "{certificate: certificate.pem, key: key.pem}"),
    ];
    let Some(registry) = start_registry(&desk, &settings) else { return };
    desk.build("");
    only_the_right_login_passes(&desk, registry.port);

    let answer = json!({"Username": "builder", "Secret": SECRET});
    let helper =
        format!("read host; [ $1$host = get127.0.0.1:{} ] && echo '{answer}'", registry.port);
    fs::rename(script(&desk, &helper), desk.0.join("docker-credential-desk")).unwrap();
    desk.write("docker/config.json", r#"{"credsStore": "desk"}"#);
    let mut pull = desk.command(&format!("pull {} -o m.migx", name_at(registry.port, "latest")));
    pull.env("PATH", &*desk.0);
    pull.env("SSL_CERT_FILE", "certificate.pem").outcome().succeeds();
    pull.env("SSL_CERT_FILE", "").outcome().fails_with(&["certificate"]);
}

/// A JSON web token, signed with `key.pem`, that lets its bearer push to and pull from `team/model`.
fn make_token(desk: &Desk) -> String {
    let certificate = desk.text("certificate.pem");
    let certificate = String::from_iter(certificate.lines().filter(|line| !line.starts_with('-')));
    let access = json!([{"type": "repository", "name": "team/model", "actions": ["pull", "push"]}]);
    let claims = json!({"iss": "desk", "aud": "registry", "exp": u32::MAX, "access": access});
    desk.write("header", json!({"alg": "RS256", "x5c": [certificate]}).to_string());
    desk.write("claims", claims.to_string());
    let script = "encode() { openssl base64 -A | tr +/ -_ | tr -d =; }
                  signed=$(encode < header).$(encode < claims)
                  printf %s.%s $signed $(printf %s $signed | openssl sha256 -sign key.pem | encode)";
    Command::new("sh").args(["-ec", script]).current_dir(&*desk.0).outcome().succeeds().stdout
}

#[test]
fn a_login_is_traded_for_a_token() {
    let desk = Desk::new();
    let Some(()) = make_certificate(&desk) else { return };
    let answer = json!({"token": make_token(&desk)}).to_string();
    let issuer = Mock::start(move |request, stream| {
        let is_known = request.contains(&format!("Basic {LOGIN}")) || request.starts_with("POST");
        if is_known { reply(stream, 200, &answer) } else { reply(stream, 401, "") }
    });
    let token = json!({"token": {
        "realm": issuer.url(), "service": "registry", "issuer": "desk",
        "rootcertbundle": "certificate.pem",
    }});
    let Some(registry) = start_registry(&desk, &[("REGISTRY_AUTH", &token.to_string())]) else {
        return;
    };
    desk.build("");
    only_the_right_login_passes(&desk, registry.port);
    let asked = issuer.take_requests();
    assert!(asked[0].contains("service=registry&scope=repository%3Ateam%2Fmodel%3Apull%2Cpush "));
    assert!(asked[1].contains("%3Apull "), "one token serves a whole transfer: {asked:?}");
    login_passes(&desk, registry.port, json!({"identitytoken": SECRET}));
    let token = make_token(&desk);
    login_passes(&desk, registry.port, json!({"registrytoken": token}));
}

#[test]
fn blobs_may_come_from_a_store_that_never_sees_the_login() {
    let desk = Desk::new();
    let folder = desk.0.join("store");
    let store = Mock::start(move |request, mut stream| {
        let (method, path) = request.split_once(" /").unwrap();
        let blob = fs::read(folder.join(path.split(' ').next().unwrap()))?;
        let length = blob.len();
        write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n")?;
        if method == "GET" { stream.write_all(&blob) } else { Ok(()) }
    });
    desk.write("users", "builder:$2b$04$X0YN92geVaQYSqOGArPpyuge0J/DLHS9KSXCni8sK494hloe.3/3i");
    let redirect = json!({"storage": [{"name": "redirect", "options": {"baseurl": store.url()}}]});
    let settings = [
        ("REGISTRY_AUTH", "{htpasswd: {realm: test, path: users}}"),
        ("REGISTRY_MIDDLEWARE", &redirect.to_string()),
    ];
    let Some(registry) = start_registry(&desk, &settings) else { return };
    desk.build("");
    login_passes(&desk, registry.port, json!({"auth": LOGIN}));
    let requests = store.take_requests();
    assert!(!requests.is_empty() && !requests.concat().contains("authorization"), "{requests:?}");
}

#[test]
fn signatures_travel_with_their_bundle() {
    let desk = desk_with_two_versions();
    let Some(()) = desk.make_key("ours").and(desk.make_key("theirs")) else { return };
    let Some(registry) = start_registry(&desk, &[]) else { return };
    let [old, new] = ["old", "new"].map(|tag| name_at(registry.port, tag));
    let unsigned = desk.json(&format!("push old.migx {old}"));
    desk.json(&format!("push new.migx {new}"));
    for key in ["ours", "theirs", "theirs"] {
        desk.json(&format!("sign old.migx --key {key}"));
        assert_eq!(desk.json(&format!("push old.migx {old}"))["reference"], unsigned["reference"]);
    }
    assert_eq!(desk.json(&format!("pull {old} -o m.migx --trust ours.pub"))["signatures"], 2);
    let refused = desk.run(&format!("pull {new} -o m.migx --trust ours.pub"));
    refused.fails_with(&["not trusted", "no signature"]);
    for key in ["ours", "theirs"] {
        desk.run(&format!("run m.migx --trust {key}.pub")).succeeds();
    }

    desk.write("new.migx.sig", desk.read("old.migx.sig"));
    desk.run(&format!("push new.migx {new}")).fails_with(&["signature of other bytes"]);
    desk.json(&format!("pull {new} -o m.migx"));
    assert!(!desk.0.join("m.migx.sig").exists());
    desk.json("sign new.migx --key theirs");
    desk.json(&format!("push new.migx {new}"));
    desk.run(&format!("pull {new} -o m.migx --trust ours.pub")).fails_with(&["not a trusted one"]);
}

#[test]
fn oras_pulls_and_copies_both_forms() {
    let Some(program) = tools::program("oras") else { return };
    let desk = Desk::new();
    let Some(()) = desk.make_key("ours") else { return };
    let Some(registry) = start_registry(&desk, &[]) else { return };
    let oras = |line: String| {
        let mut command = Command::new(&program);
        command.env_clear().env("HOME", &*desk.0).current_dir(&*desk.0).args(line.split(' '));
        command.outcome().succeeds()
    };
    let [parts, image, other] = ["parts", "image", "other"].map(|tag| name_at(registry.port, tag));
    desk.build("");
    desk.json("sign model.migx --key ours");
    desk.json(&format!("push model.migx {parts}"));
    let first = desk.json(&format!("push model.migx {image} --image"));
    assert_eq!(
        desk.json(&format!("push model.migx {image} --image"))["reference"],
        first["reference"]
    );

    oras(format!("pull --plain-http {image} -o image"));
    desk.run("verify image/model.migx --trust ours.pub").succeeds();
    oras(format!("pull --plain-http {parts} -o parts"));
    let joined = Vec::from_iter(desk.files("parts").iter().flat_map(|it| fs::read(it).unwrap()));
    assert!(joined == desk.read("model.migx"));

    for (name, file) in [(parts, "first.migx"), (image, "second.migx")] {
        let copy = name.replace("team", "mirror");
        oras(format!("cp -r --from-plain-http --to-plain-http {name} {copy}"));
        desk.json(&format!("pull {copy} -o {file} --trust ours.pub"));
        assert!(desk.read(file) == desk.read("model.migx"));
    }
    oras(format!("push --plain-http {other} model.onnx"));
    desk.run(&format!("pull {other} -o m.migx")).fails_with(&["not a bundle"]);
}

#[test]
fn mistakes_are_named_before_any_request() {
    let desk = Desk::new();
    let server = Mock::start(|_, stream| reply(stream, 404, ""));
    let name = name_at(server.port, "latest");
    desk.build("");
    let with_password = desk.run(&format!("push model.migx builder:{SECRET}@{name}"));
    assert_wrong_usage(&with_password, "docker login");
    assert!(!with_password.stderr.contains(SECRET));
    assert_wrong_usage(&desk.run(&format!("push model.migx http://{name}")), "scheme");
    assert_wrong_usage(&desk.run("pull team/model:1 -o m.migx"), "registry's host");
    desk.run(&format!("push model.onnx {name}")).fails_with(&["ONNX"]);
    desk.run(&format!("pull {name} -o model.onnx")).fails_with(&["would replace the model"]);
    desk.run(&format!("pull {name} -o .")).fails_with(&["is a folder"]);
    assert_eq!(server.take_requests(), [""; 0]);
}

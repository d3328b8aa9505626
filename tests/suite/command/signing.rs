//! `sign` and `--trust`, beside OpenSSH's own `ssh-keygen`.

use super::*;
use migx_loader::{Bundle, ErrorKind};

impl Desk {
    /// The words of `line` are parted by single spaces, so two give an empty one. No agent is asked.
    fn ssh_keygen(&self, line: &str) -> Option<Command> {
        let mut command = Command::new(tools::program("ssh-keygen")?);
        command.env_remove("SSH_AUTH_SOCK").current_dir(&*self.0).args(line.split(' '));
        Some(command)
    }

    /// Makes the files `name` and `name.pub`.
    pub(super) fn make_key(&self, name: &str) -> Option<()> {
        self.ssh_keygen(&format!("-N  -t ed25519 -f {name}"))?.outcome().succeeds();
        Some(())
    }

    pub(super) fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }
}

/// Holds `model.migx`, signed by the key `ours`, and a second key, `theirs`.
fn signed_desk() -> Option<Desk> {
    let desk = Desk::new();
    desk.make_key("ours").and(desk.make_key("theirs"))?;
    desk.build("");
    desk.run("sign model.migx --key ours").succeeds();
    Some(desk)
}

#[test]
fn ssh_keygen_agrees_in_both_directions() {
    let Some(desk) = signed_desk() else { return };
    let keygen = |line: &str| {
        let bundle = fs::File::open(desk.0.join("model.migx")).unwrap();
        desk.ssh_keygen(line).unwrap().stdin(bundle).outcome().succeeds().stdout
    };
    desk.write("signers", format!("team {}", desk.text("ours.pub")));
    let said = keygen("-Y verify -f signers -I team -n migx -s model.migx.sig");
    assert!(said.contains(desk.json("sign model.migx --key ours")["signer"].as_str().unwrap()));
    let same = keygen("-Y sign -n migx -f ours -O hashalg=sha256");
    assert_eq!(same, desk.text("model.migx.sig"));

    desk.write("model.migx.sig", keygen("-Y sign -n migx -f theirs"));
    desk.run("verify model.migx --trust theirs.pub").succeeds();
    desk.write("model.migx.sig", keygen("-Y sign -n git -f theirs"));
    desk.run("verify model.migx --trust theirs.pub").fails_with(&["not made for a bundle"]);
}

#[test]
fn a_wrong_key_a_changed_weight_and_a_missing_signature_are_refused() {
    let Some(desk) = signed_desk() else { return };
    let refuse = |key: &str, phrase: &str| {
        for command in ["run", "perf", "verify"] {
            let line = format!("{command} model.migx --trust {key}");
            desk.run(&line).fails_with(&["not trusted", phrase]);
        }
    };
    desk.run("run model.migx --trust theirs.pub --trust ours.pub").succeeds();
    desk.run("perf model.migx --trust ours.pub -n 1 --finish never").succeeds();
    desk.run("run model.onnx --trust ours.pub").fails_with(&["only a signed bundle"]);
    refuse("theirs.pub", "not a trusted one");

    let mut bytes = desk.read("model.migx");
    bytes[65_536] ^= 1;
    desk.write("model.migx", bytes);
    refuse("ours.pub", "changed or replaced");
    desk.run("sign model.migx --key ours").fails_with(&["weights"]);

    // Another bundle has hashes that are all right.
    scaled_sum(3.0).save(&desk.0.join("model.onnx"));
    desk.build("");
    refuse("ours.pub", "changed or replaced");
    fs::remove_file(desk.0.join("model.migx.sig")).unwrap();
    refuse("ours.pub", "cannot read its signature");
}

#[test]
fn the_loader_refuses_a_change_anywhere() {
    let Some(desk) = signed_desk() else { return };
    let keys = desk.text("ours.pub");
    let open = || Bundle::open_signed(desk.0.join("model.migx"), &keys).map_err(|it| it.kind());
    let whole = desk.read("model.migx");
    let signature = desk.text("model.migx.sig");
    open().unwrap();

    let sections = migx_format::Contents::read(&whole).unwrap().sections;
    let edges = sections.iter().flat_map(|it| [it.range().start - 1, it.range().end - 1]);
    for position in (0..400).chain((400..whole.len()).step_by(997)).chain(edges) {
        let mut changed = whole.clone();
        changed[position] ^= 1;
        desk.write("model.migx", changed);
        assert_eq!(open().err(), Some(ErrorKind::Untrusted), "byte {position}");
    }
    for other_length in [&whole[..whole.len() - 1], &[&whole[..], &[0]].concat()] {
        desk.write("model.migx", other_length);
        assert_eq!(open().err(), Some(ErrorKind::Untrusted));
    }

    let bundle = Bundle::from_bytes(&whole).unwrap();
    bundle.expect_signature(&signature, &keys).unwrap();
    for position in 0..signature.len() - 1 {
        let mut changed = signature.clone().into_bytes();
        changed[position] ^= 1;
        for text in [str::from_utf8(&changed).unwrap(), &signature[..position]] {
            assert!(bundle.expect_signature(text, &keys).is_err(), "{text}");
        }
    }
}

#[test]
fn files_of_keys_and_signatures_are_read_as_people_save_them() {
    let Some(desk) = signed_desk() else { return };
    let from_windows = |text: &str| format!("\u{feff}{}\r\n", text.replace('\n', " \r\n"));
    let ours = desk.text("ours.pub");
    let first = desk.text("model.migx.sig");
    desk.write("saved", from_windows(&desk.text("theirs")));
    desk.run("sign model.migx --key saved").succeeds();
    desk.write("model.migx.sig", from_windows(&(desk.text("model.migx.sig") + &first)));
    desk.write("team.pub", from_windows(&format!("# The team\n\nssh-rsa AAAA old\n{ours}")));
    for keys in ["team.pub", "theirs.pub"] {
        desk.run(&format!("verify model.migx --trust {keys}")).succeeds();
    }

    let utf16 = Vec::from_iter(ours.encode_utf16().flat_map(u16::to_le_bytes));
    for (contents, phrase) in [
        (desk.read("ours"), "it is a private key"),
        (Vec::new(), "holds no ssh-ed25519 key"),
        (ours[..40].into(), "line 1 is damaged"),
        (format!("team valid-before=\"20200101\" {ours}").into(), "line 1 does not start"),
        (utf16, "UTF-16"),
        (vec![b'#'; 2 << 20], "over 1 MiB"),
    ] {
        desk.write("bad.pub", contents);
        desk.run("verify model.migx --trust bad.pub").fails_with(&["bad.pub", phrase]);
    }
    desk.ssh_keygen("-N  -t ecdsa -f curve").unwrap().outcome().succeeds();
    desk.run("sign model.migx --key curve").fails_with(&["not an Ed25519 key"]);
    desk.run("sign model.onnx --key ours").fails_with(&["model.onnx", "ONNX"]);
}

#[test]
fn a_key_with_a_passphrase_is_left_to_ssh_keygen() {
    let Some(desk) = signed_desk() else { return };
    desk.ssh_keygen("-N sesame -a 1 -t ed25519 -f locked").unwrap().outcome().succeeds();
    let sign = |passphrase: &str| {
        let mut command = desk.command("sign model.migx --key locked");
        command.env("SSH_ASKPASS", script(&desk, &format!("echo {passphrase}")));
        command.env("SSH_ASKPASS_REQUIRE", "force").env_remove("SSH_AUTH_SOCK").outcome()
    };
    sign("barley").fails_with(&["has a passphrase"]);
    desk.run("verify model.migx --trust ours.pub").succeeds();
    sign("sesame").succeeds();
    desk.run("verify model.migx --trust locked.pub").succeeds();
}

#[test]
fn a_stored_signature_still_holds() {
    let folder = tools::repository().join("tests/bundles");
    let text = |name: &str| fs::read_to_string(folder.join("version-2").join(name)).unwrap();
    let bundle = Bundle::open(folder.join("version-1/static/model.migx")).unwrap();
    bundle.expect_signature(&text("static.migx.sig"), &text("key.pub")).unwrap();
}

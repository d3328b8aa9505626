//! Any bytes as public keys, as a private key and as signatures. Base64 would stop most mutations
//! at the door, so the bytes are also tried as what each kind of file wraps.
#![no_main]

use base64::prelude::{BASE64_STANDARD, Engine};
use migx_format::openssh::{FileSignature, PrivateKey, PublicKey, trusted_signature};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let base64 = BASE64_STANDARD.encode(bytes);
    look_at(&String::from_utf8_lossy(bytes));
    look_at(&format!("ssh-ed25519 {base64}"));
    for label in ["SSH SIGNATURE", "OPENSSH PRIVATE KEY"] {
        look_at(&format!("-----BEGIN {label}-----\n{base64}\n-----END {label}-----"));
    }
});

fn look_at(text: &str) {
    const FILE: &[u8] = b"what no seed has signed";
    let _ = PublicKey::list(text);
    if let Ok(Some(key)) = PrivateKey::read(text) {
        let signatures = [FileSignature::new(FILE, &key)];
        assert!(trusted_signature(FILE, &signatures, &[signatures[0].key]).is_ok());
    }
    for signature in FileSignature::list(text).unwrap_or_default() {
        let again = FileSignature::list(&signature.text()).expect("what is written can be read");
        assert!(trusted_signature(FILE, &again, &[signature.key]).is_err());
        assert_eq!(again, [signature]);
    }
}

//! Keeps the header in step with the source.

use std::path::Path;

#[test]
fn the_header_is_what_cbindgen_makes() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let builder = cbindgen::Builder::new().with_src(folder.join("src/lib.rs"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let mut generated = Vec::new();
    builder.with_config(config).generate().unwrap().write(&mut generated);
    let header = folder.join("include/migx.h");
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(&header, &generated).unwrap();
    }
    assert!(std::fs::read(header).unwrap() == generated, "run this again with UPDATE_HEADER=1");
}

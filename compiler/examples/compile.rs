//! Compiles the ONNX model on standard input, for the targets that the arguments name, into a
//! bundle on standard output. It needs none of the crate's features.

use std::io::{self, Read, Write};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = Vec::new();
    io::stdin().read_to_end(&mut model)?;
    let mut options = migx_aot::CompileOptions::default();
    options.targets = std::env::args().skip(1).collect();
    options.on_warning = Some(|warning| eprintln!("warning: {warning}"));
    Ok(io::stdout().write_all(&migx_aot::compile(&model, &options)?)?)
}

//! Compares the loader's driver declarations with `hip-sys` and with the vendors' headers, and the
//! provider's declarations with ONNX Runtime's.
#![cfg(test)]

#[path = "../../../loader/src/gpu/api.rs"]
#[allow(dead_code)]
mod api;
mod headers;
mod hip_bindings;
mod onnxruntime;
#[path = "../../../compiler/src/provider/abi.rs"]
#[allow(dead_code)]
mod provider_abi;

use std::ffi::CStr;

/// A symbol, and the type and size of each parameter.
type Function = (&'static str, &'static [(&'static str, usize)]);

fn functions(prefix: &str) -> Vec<Function> {
    let tables = [
        api::Common::DECLARED,
        api::Cuda::DECLARED,
        api::CudaEdges::DECLARED,
        api::Hip::DECLARED,
        api::HipProperties::DECLARED,
    ];
    let each_symbol = |(symbols, parameters): (&'static [&CStr], _)| {
        symbols.iter().map(move |symbol| (symbol.to_str().unwrap(), parameters))
    };
    let all = tables.concat().into_iter().flat_map(each_symbol);
    all.filter(|(symbol, _)| symbol.starts_with(prefix)).collect()
}

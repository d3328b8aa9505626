//! Against onnxruntime_c_api.h: each function of the provider must have the very type and place.

use crate::headers::Assertions;
use crate::provider_abi::*;
use std::mem::offset_of;

/// A type of ours, as C++ spells it.
fn spelled(ours: &str) -> String {
    let ours = ours.trim();
    if let Some(pointee) = ours.strip_prefix("*const") {
        return format!("{} const*", spelled(pointee));
    } else if let Some(pointee) = ours.strip_prefix("*mut") {
        return format!("{}*", spelled(pointee));
    }
    let theirs = match ours {
        "" | "c_void" => "void",
        "c_char" => "char",
        "c_int" => "int",
        "i32" => "int32_t",
        "i64" => "int64_t",
        "u32" => "uint32_t",
        "usize" => "size_t",
        "PathChar" => "ORTCHAR_T",
        "Status" => "OrtStatus*",
        same => same,
    };
    theirs.into()
}

impl Assertions {
    fn member(&mut self, Member { structure, name, offset, parameters, result }: &Member) {
        let parameters: Vec<_> = parameters.iter().map(|ours| spelled(ours)).collect();
        let ours = format!("{} (*)({})", spelled(result), parameters.join(", "));
        // The only conversion between function pointers is dropping `noexcept`.
        self.equal(&format!("std::is_convertible_v<decltype({structure}::{name}), {ours}>"), true);
        self.equal(&format!("offsetof({structure}, {name})"), offset);
    }
}

#[test]
fn onnxruntime_c_api_h() {
    let mut all = Assertions::new("#include <onnxruntime_c_api.h>");
    FUNCTIONS.iter().chain(CALLBACKS).for_each(|member| all.member(member));
    for (enumeration, constants) in ENUMERATIONS {
        all.equal(&format!("sizeof({enumeration})"), size_of::<std::ffi::c_int>());
        constants
            .iter()
            .for_each(|(name, value)| all.equal(&format!("{enumeration}::{name}"), value));
    }
    all.equal("offsetof(OrtApiBase, GetApi)", offset_of!(OrtApiBase, GetApi));
    all.equal("offsetof(OrtApiBase, GetVersionString)", offset_of!(OrtApiBase, GetVersionString));
    all.equal("sizeof(OrtNodeFusionOptions)", size_of::<OrtNodeFusionOptions>());
    all.equal(
        "offsetof(OrtNodeFusionOptions, drop_constant_initializers)",
        offset_of!(OrtNodeFusionOptions, drop_constant_initializers),
    );

    // Our structures end after the last member that 1.23 has, and so where 1.24 goes on.
    all.equal("offsetof(OrtEp, GetKernelRegistry)", size_of::<OrtEp>());
    all.equal(
        "offsetof(OrtEpFactory, GetHardwareDeviceIncompatibilityDetails)",
        size_of::<OrtEpFactory>(),
    );
    all.equal("sizeof(OrtNodeComputeInfo)", size_of::<OrtNodeComputeInfo>());
    all.equal("sizeof(OrtAllocator)", size_of::<OrtAllocator>());
    all.equal("sizeof(OrtDataTransferImpl)", size_of::<OrtDataTransferImpl>());
    all.compile(&std::env::var_os("ONNXRUNTIME_INCLUDE").expect("ONNXRUNTIME_INCLUDE"));
}

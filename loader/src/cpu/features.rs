//! What this processor can run.

use migx_format::{Architecture, CpuLevel};

/// The features of a level that this processor lacks, or that its system has not enabled.
pub(super) fn missing(level: CpuLevel) -> Vec<&'static str> {
    match level.architecture() {
        Architecture::X86 if !cfg!(target_arch = "x86_64") => vec!["the x86-64 instruction set"],
        Architecture::Aarch64 if !cfg!(target_arch = "aarch64") => {
            vec!["the aarch64 instruction set"]
        }
        Architecture::Wasm32 if !cfg!(target_arch = "wasm32") => {
            vec!["WebAssembly, which the npm package runs"]
        }
        _ => missing_extensions(level),
    }
}

#[cfg(target_arch = "x86_64")]
fn missing_extensions(level: CpuLevel) -> Vec<&'static str> {
    let mut missing = Vec::new();
    macro_rules! require {
        ($($feature:tt),*) => {{$(
            if !is_x86_feature_detected!($feature) {
                missing.push($feature);
            }
        )*}};
    }
    require!("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cmpxchg16b");
    if level.includes(CpuLevel::X86V3) {
        require!("avx", "avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "movbe");
    }
    if level.includes(CpuLevel::X86V4) {
        require!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl");
    }
    if level.includes(CpuLevel::X86V3Vnni) {
        require!("avxvnni");
    }
    if level.includes(CpuLevel::X86V4Vnni) {
        require!("avx512vnni");
    }
    if level.includes(CpuLevel::X86V4Bf16) {
        require!("avx512bf16");
    }
    if level.includes(CpuLevel::X86V4Amx) && !(missing.is_empty() && has_amx()) {
        missing.push("AMX");
    }
    missing
}

/// For a processor that has AVX-512.
#[cfg(target_arch = "x86_64")]
fn has_amx() -> bool {
    use std::arch::x86_64::{__cpuid_count, _xgetbv};
    const TILES_BFLOATS_AND_BYTES: u32 = 1 << 24 | 1 << 22 | 1 << 25;
    const TILE_STATE: u64 = 3 << 17;
    // SAFETY: a system that has enabled AVX-512 has enabled this instruction too.
    let enabled = unsafe { _xgetbv(0) };
    __cpuid_count(7, 0).edx & TILES_BFLOATS_AND_BYTES == TILES_BFLOATS_AND_BYTES
        && enabled & TILE_STATE == TILE_STATE
}

/// Asks the system for the use of a level that the processor has. Linux grants AMX only on request,
/// since signals then need larger stacks.
pub(super) fn is_granted(level: CpuLevel) -> bool {
    #[cfg(all(target_arch = "x86_64", any(target_os = "linux", target_os = "android")))]
    if level == CpuLevel::X86V4Amx {
        const REQUEST_PERMISSION: libc::c_long = 0x1023;
        const TILE_DATA: libc::c_long = 18;
        // SAFETY: the call takes no pointers, and may be repeated.
        return unsafe { libc::syscall(libc::SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) } == 0;
    }
    level != CpuLevel::X86V4Amx || cfg!(windows)
}

#[cfg(not(target_arch = "x86_64"))]
fn missing_extensions(level: CpuLevel) -> Vec<&'static str> {
    match level {
        #[cfg(target_arch = "aarch64")]
        CpuLevel::Aarch64Dot | CpuLevel::Aarch64I8mm
            if !std::arch::is_aarch64_feature_detected!("dotprod") =>
        {
            vec!["dotprod"]
        }
        #[cfg(target_arch = "aarch64")]
        CpuLevel::Aarch64I8mm if !std::arch::is_aarch64_feature_detected!("i8mm") => vec!["i8mm"],
        #[cfg(target_arch = "wasm32")]
        CpuLevel::Wasm32Relaxed if !crate::platform::has_relaxed_simd() => vec!["relaxed SIMD"],
        _ => Vec::new(),
    }
}

/// The best level that this processor runs.
pub(super) fn best() -> CpuLevel {
    let supported = CpuLevel::ALL.into_iter().rfind(|&level| missing(level).is_empty());
    supported.unwrap_or(CpuLevel::X86V2)
}

/// The processor's own name for itself.
#[cfg(target_arch = "x86_64")]
pub(super) fn brand() -> String {
    let leaves = (0x8000_0002..=0x8000_0004).map(std::arch::x86_64::__cpuid);
    let words = leaves.flat_map(|leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx]);
    let bytes: Vec<u8> = words.flat_map(u32::to_le_bytes).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) fn brand() -> String {
    std::env::consts::ARCH.into()
}

//! The options that a program records.

use crate::compiler::owned;
use migx_format::Target;

/// Contraction is off everywhere, so that every compiler and every form of a kernel rounds alike.
const C: &[&str] = &[
    "-std=gnu11",
    "-O3",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-fsigned-char",
];
const CUDA: &[&str] = &["--std=c++17", "--fmad=false"];
const HIP: &[&str] = &["-std=c++17", "-O3", "-ffp-contract=off", "-fno-strict-aliasing"];

/// The options that give a kernel's source its meaning.
///
/// They suit every compiler of the target and name no chip, since the machine that finishes a
/// kernel may have other tools and a later chip. A [`crate::Toolchain`] adds the rest.
pub fn default_options(target: &Target) -> Vec<String> {
    owned(match target {
        Target::Cpu(_) => C,
        Target::Cuda(_) => CUDA,
        Target::Hip(_) => HIP,
    })
}

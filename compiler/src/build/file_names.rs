//! The names of the files that `inspect --extract` and `build --dump` write.

use migx_format::Target;

/// The folder of one target's files. Windows has no colons in names.
pub(crate) fn folder_name(target: &Target) -> String {
    target.to_string().replace(':', "-")
}

/// A bundle may come from anywhere, so its names do not reach a path as they are.
pub(crate) fn file_stem(position: usize, kernel: &str) -> String {
    let plain = kernel.chars().filter(|&letter| letter.is_ascii_alphanumeric() || letter == '_');
    format!("{position:03}-{}", plain.take(100).collect::<String>())
}

/// The extensions of a target's sources and of its code objects.
pub(crate) fn extensions(target: &Target) -> (&'static str, &'static str) {
    match target {
        Target::Cpu(_) => ("c", "bin"),
        Target::Cuda(_) => ("cu", "cubin"),
        Target::Hip(_) => ("hip", "hsaco"),
    }
}

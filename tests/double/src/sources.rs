//! Finds the source that a code object was compiled from.
//!
//! It is in a bundle that the process has mapped or, for a finished kernel, in the folder that
//! `recorder.c` fills as it stands in front of the real compiler.

use crate::cache_folder;
use crate::driver::setting;
use memmap2::Mmap;
use migx_format::{Argument, Contents, Kernel, Launch, Program, Span, Step};
use std::collections::HashMap;
use std::fs::File;

struct Bundle {
    file: Mmap,
    contents: Contents,
}

#[derive(Default)]
pub(crate) struct Sources {
    /// By inode and path; `None` for a mapped file that is no bundle.
    bundles: HashMap<String, Option<Bundle>>,
}

/// FNV-1a, which is as short in `recorder.c` as it is here.
pub(crate) fn hash(bytes: &[u8]) -> u64 {
    let mix = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix)
}

impl Sources {
    pub(crate) fn find(&mut self, image: &[u8], name: &str) -> Option<String> {
        let recorded = cache_folder().join(format!("recorded/{:016x}", hash(image)));
        if let Ok(source) = std::fs::read_to_string(recorded) {
            return Some(source);
        }
        if self.find_in_bundles(image, name).is_none() {
            self.open_mapped_bundles();
        }
        self.find_in_bundles(image, name)
    }

    /// The sizes of the arguments that each launch of a kernel, in any known bundle, passes.
    pub(crate) fn argument_sizes(&self, name: &str) -> Vec<Vec<usize>> {
        let size = |argument: &Argument| match argument {
            Argument::TensorMap(_) => 128,
            _ => 8,
        };
        let mut sizes = Vec::new();
        for (_, program) in self.programs() {
            visit_launches(&program.steps, &mut |launch| {
                if program.kernels[launch.kernel as usize].name == name {
                    sizes.push(launch.arguments.iter().map(size).collect());
                }
            });
        }
        sizes
    }

    fn programs(&self) -> impl Iterator<Item = (&Bundle, &Program)> {
        self.bundles.values().flatten().flat_map(|bundle| {
            let programs = bundle.contents.entries.iter().flat_map(|entry| &entry.programs);
            programs.map(move |program| (bundle, program))
        })
    }

    fn find_in_bundles(&self, image: &[u8], name: &str) -> Option<String> {
        self.programs().find_map(|(Bundle { file, contents }, program)| {
            let kernel = program.kernels.iter().find(|kernel| kernel.name == name)?;
            let is_image = |span: Span| contents.code(file, span).starts_with(image);
            let source = contents.source(file, &kernel.source);
            if is_image(kernel.code) || kernel.portable_code.is_some_and(is_image) {
                return Some(source);
            }
            let listed = kernel.listed.iter().find(|listed| is_image(listed.code))?;
            Some(Kernel::finished_source(&kernel.size_macros, &listed.sizes, &source))
        })
    }

    fn open_mapped_bundles(&mut self) {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
        for line in maps.lines() {
            let Some(start) = line.find('/') else { continue };
            let (path, inode) = (&line[start..], line.split_whitespace().nth(4).unwrap_or(""));
            self.bundles.entry(format!("{inode} {path}")).or_insert_with(|| open_bundle(path));
        }
    }
}

/// Breaks a source on purpose. `MIGX_DOUBLE_EDIT` has three lines: the number of an occurrence,
/// counted from 0, the text to find, and the text to put in its place.
pub(crate) fn edited(mut source: String) -> String {
    let edit = setting::<String>("EDIT").unwrap_or_default();
    if let [number, from, to] = edit.split('\n').collect::<Vec<_>>()[..]
        && let Some((start, _)) = source.match_indices(from).nth(number.parse().unwrap())
    {
        source.replace_range(start..start + from.len(), to);
    }
    source
}

fn open_bundle(path: &str) -> Option<Bundle> {
    std::fs::metadata(path).ok().filter(|metadata| metadata.is_file())?;
    // SAFETY: the process has this file mapped already, and so relies on it not changing.
    let file = unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?;
    Some(Bundle { contents: Contents::read(&file).ok()?, file })
}

fn visit_launches(steps: &[Step], visit: &mut dyn FnMut(&Launch)) {
    for step in steps {
        match step {
            Step::Launch { variants, .. } => variants.iter().for_each(&mut *visit),
            Step::If { then, otherwise, .. } => {
                visit_launches(then, visit);
                visit_launches(otherwise, visit);
            }
            Step::Loop { body, .. } => visit_launches(body, visit),
            _ => {}
        }
    }
}

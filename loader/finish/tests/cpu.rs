//! C becomes a blob that runs where it is mapped.

use migx_finish::{Error, Job, Search, Toolchain, default_options};
use migx_format::{CpuLevel, Target};

const TARGET: Target =
    Target::Cpu(if cfg!(target_arch = "aarch64") { CpuLevel::Aarch64 } else { CpuLevel::X86V2 });

#[repr(C, align(16))]
struct Vector([f32; 4]);

#[cfg(target_arch = "x86_64")]
type Entry = extern "sysv64" fn(i64, &mut Vector) -> f64;
#[cfg(target_arch = "aarch64")]
type Entry = extern "C" fn(i64, &mut Vector) -> f64;

fn toolchain() -> Toolchain {
    Toolchain::find(&TARGET, &Search::default()).unwrap()
}

fn compile(source: &str) -> Result<Vec<u8>, Error> {
    Ok(toolchain().compile(&Job::new("entry", source, &default_options(&TARGET)))?.object)
}

#[test]
fn a_blob_reaches_its_functions_and_constants() {
    let blob = compile(include_str!("blob.c")).unwrap();
    assert_eq!(blob, compile(include_str!("blob.c")).unwrap());
    let mut map = memmap2::MmapMut::map_anon(blob.len()).unwrap();
    map.copy_from_slice(&blob);
    let map = map.make_exec().unwrap();
    // SAFETY: the blob starts with `entry`, which has this type. Linux makes the instruction
    // cache agree with a page when that first becomes executable.
    let entry = unsafe { std::mem::transmute::<*const u8, Entry>(map.as_ptr()) };
    for (index, integers, double) in [(0, -97.0, 0.1), (3, 411.0, 0.4)] {
        let mut vector = Vector([2.0; 4]);
        let expected = (integers + double + 1.0 + 1e-3) * 1.000000123 + f64::from(0.7_f32);
        assert_eq!(entry(index, &mut vector), expected);
        assert_eq!(vector.0, [3.0, 5.0, 7.0, 9.0]);
    }
}

#[test]
fn what_a_blob_cannot_hold_is_refused_by_name() {
    for (source, phrase) in [
        ("float expf(float); float entry(float x) { return expf(x); }", "needs `expf`"),
        ("static int calls; int entry(void) { return ++calls; }", "writable data"),
        ("void other(void) {}", "no function `entry`"),
        ("void entry(void) { not C }", "error"),
    ] {
        let error = compile(source).unwrap_err().to_string();
        assert!(error.contains(phrase), "{error}");
    }
}

#[test]
fn the_key_covers_entry_source_options_and_target() {
    let (toolchain, options) = (toolchain(), default_options(&TARGET));
    let mut keys = vec![
        toolchain.key(&Job::new("a", "b", &options)),
        toolchain.key(&Job::new("x", "b", &options)),
        toolchain.key(&Job::new("a", "x", &options)),
        toolchain.key(&Job::new("a", "b", &options[1..])),
    ];
    if cfg!(target_arch = "x86_64") {
        let other = Toolchain::find(&Target::Cpu(CpuLevel::X86V3), &Search::default()).unwrap();
        keys.push(other.key(&Job::new("a", "b", &options)));
    }
    assert_eq!(keys[0], self::toolchain().key(&Job::new("a", "b", &options)));
    assert_eq!(std::collections::HashSet::<_>::from_iter(&keys).len(), keys.len());
}

#[test]
fn no_process_starts_where_that_is_forbidden() {
    let mut search = Search::default();
    search.forbid_processes = true;
    assert!(matches!(Toolchain::find(&TARGET, &search), Err(Error::Missing(_))));
}

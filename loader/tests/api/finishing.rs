//! Compiling kernels for the shapes that a session meets.

use crate::assert_refused;
use crate::models::{ADD, Case, affine, affine_with, open_with};
use migx_finish::{Code, Store};
use migx_format::Contents;
use migx_loader::{Bundle, ErrorKind, Finish, Form, Options, Session};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

type Warnings = Arc<Mutex<Vec<String>>>;

fn open(bundle: &Bundle, finish: Finish, set: impl FnOnce(&mut Options)) -> (Session, Warnings) {
    let warnings = Warnings::default();
    let heard = warnings.clone();
    let session = open_with(bundle, |options| {
        (options.finish, options.allow_compiler_process) = (finish, true);
        options.on_warning = Some(Arc::new(move |text| heard.lock().unwrap().push(text.into())));
        set(options);
    });
    (session, warnings)
}

fn open_cached(bundle: &Bundle, finish: Finish, folder: &Path) -> (Session, Warnings) {
    open(bundle, finish, |options| options.cache_dir = Some(folder.into()))
}

/// Checks a run, and returns how many of its launches were generic.
fn generic_launches(session: &Session, case: &Case) -> u64 {
    let before = session.counters().generic_launches;
    case.check(session);
    session.counters().generic_launches - before
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(300), "the background thread did nothing");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The model, with a line that the compiler meets only when it finishes the last kernel.
fn with_trap(line: &str) -> Bundle {
    affine_with(&format!("#ifdef COLUMNS\n{line}\n#endif\n{ADD}"), &[]).bundle()
}

#[test]
fn eager_compiles_each_kernel_once_for_the_sizes_that_it_uses() {
    let (session, _) = open(&affine().bundle(), Finish::Eager, |_| {});
    for (rows, columns, compiled) in [(2, 8, 2), (2, 5, 4), (2, 8, 4), (9, 8, 4), (0, 7, 4)] {
        assert_eq!(generic_launches(&session, &Case::new(rows, columns)), 0);
        assert_eq!(session.counters().compiled, compiled);
    }
    assert_eq!(session.counters().cache_hits, 2, "other rows share the kernels");
}

#[test]
fn a_later_session_compiles_nothing_and_heals_damage() {
    let (bundle, folder) = (affine().bundle(), tempfile::tempdir().unwrap());
    let compiled_and_hits = |finish| {
        let (session, warnings) = open_cached(&bundle, finish, folder.path());
        Case::new(2, 8).check(&session);
        assert!(warnings.lock().unwrap().is_empty());
        (session.counters().compiled, session.counters().cache_hits)
    };
    assert_eq!(compiled_and_hits(Finish::Eager), (2, 0));
    assert_eq!(compiled_and_hits(Finish::Eager), (0, 2));
    assert_eq!(compiled_and_hits(Finish::Never), (0, 0));
    let entry = Store::new(folder.path()).entries().remove(0).path;
    let mut bytes = std::fs::read(&entry).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&entry, bytes).unwrap();
    assert_eq!(compiled_and_hits(Finish::Eager), (1, 1));
    assert_eq!(compiled_and_hits(Finish::Eager), (0, 2));
}

#[test]
fn a_cache_that_cannot_be_written_costs_one_warning() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (session, warnings) =
        open_cached(&affine().bundle(), Finish::Eager, &file.path().join("x"));
    assert_eq!(generic_launches(&session, &Case::new(2, 8)), 0);
    assert_eq!(generic_launches(&session, &Case::new(2, 9)), 0);
    assert!(matches!(&warnings.lock().unwrap()[..], [only] if only.contains("cannot be kept")));
}

#[test]
fn finished_code_is_the_listed_code() {
    let folder = tempfile::tempdir().unwrap();
    Case::new(2, 8).check(&open_cached(&affine().bundle(), Finish::Eager, folder.path()).0);
    let store = Store::new(folder.path());
    let stored = store.entries().into_iter().map(|entry| store.get(&entry.key).unwrap());
    let finished: Vec<_> = stored.map(|bytes| Code::from_bytes(&bytes).unwrap().object).collect();

    let file = affine_with(ADD, &[8]).write();
    let contents = Contents::read(&file).unwrap();
    for kernel in &contents.entries[0].programs[0].kernels {
        assert!(finished.contains(&contents.code(&file, kernel.listed[0].code).to_vec()));
        assert!(!finished.contains(&contents.code(&file, kernel.code).to_vec()));
    }
}

#[test]
fn listed_sizes_need_no_compiler() {
    for finish in [Finish::Never, Finish::Lazy, Finish::Eager] {
        let bundle = affine_with(ADD, &[8]).bundle();
        let session = open_with(&bundle, |options| options.finish = finish);
        assert_eq!(generic_launches(&session, &Case::new(3, 8)), 0);
        let timings = session.context().unwrap().profile(&Case::new(3, 8).inputs()).unwrap();
        assert!(timings.iter().all(|timing| timing.form == Form::Listed));
    }
}

#[test]
fn lazy_answers_at_once_and_swaps_in_what_recurs() {
    let (session, warnings) = open(&affine().bundle(), Finish::Lazy, |_| {});
    for columns in 10..30 {
        assert_eq!(generic_launches(&session, &Case::new(2, columns)), 3);
    }
    // Each shape is new, but the width that the kernels use recurs.
    let mut rows = 1..;
    wait_until(|| generic_launches(&session, &Case::new(rows.next().unwrap(), 8)) == 0);
    let case = Case::new(2, 9);
    wait_until(|| generic_launches(&session, &case) == 0);
    assert_eq!(session.counters().compiled, 4);
    assert!(warnings.lock().unwrap().is_empty());
}

#[test]
fn no_process_starts_unless_the_application_allows_it() {
    let forbid = |options: &mut Options| options.allow_compiler_process = false;
    let (lazy, warnings) = open(&affine().bundle(), Finish::Lazy, forbid);
    assert!((0..5).all(|_| generic_launches(&lazy, &Case::new(2, 8)) == 3));
    drop(lazy);
    assert!(warnings.lock().unwrap().is_empty());
    let (eager, _) = open(&affine().bundle(), Finish::Eager, forbid);
    let result = eager.run(&Case::new(2, 8).inputs());
    assert_refused(result, ErrorKind::Compiler, &["allow_compiler_process"]);
}

#[test]
fn prepare_finishes_at_load_time() {
    let bundle = affine().bundle();
    let shapes: &[&[_]] = &[&[("rows", 2), ("columns", 8)], &[("columns", 9), ("rows", 1)]];
    for (finish, compiled, generic) in [(Finish::Lazy, 4, 0), (Finish::Never, 0, 3)] {
        let (session, _) = open(&bundle, finish, |_| {});
        session.prepare(shapes).unwrap();
        assert_eq!(session.counters().compiled, compiled);
        assert_eq!(generic_launches(&session, &Case::new(1, 9)), generic);
        for (shape, part) in [
            (&[("rows", 2)][..], "\"columns\" has no size"),
            (&[("rows", 2), ("cols", 2)], "no dimension \"cols\""),
            (&[("rows", 2), ("rows", 2)], "given twice"),
            (&[("rows", 2), ("columns", 100_001)], "expected 0..100000"),
        ] {
            assert_refused(session.prepare(&[shape]), ErrorKind::Argument, &[part]);
        }
    }
}

#[test]
fn the_least_recently_used_kernels_go_first() {
    let (session, _) = open(&affine().bundle(), Finish::Eager, |options| {
        (options.most_shapes, options.most_kernels) = (1, 6);
    });
    for (columns, compiled) in [(1, 2), (2, 4), (3, 6), (1, 6), (4, 8), (1, 8), (3, 8), (2, 10)] {
        Case::new(2, columns).check(&session);
        assert_eq!(session.counters().compiled, compiled, "at {columns} columns");
        assert_eq!(session.counters().finished_kernels, compiled.min(6));
    }
}

#[test]
fn a_failing_compiler_is_reported_once_or_is_an_error() {
    let bundle = with_trap("#error this size is refused");
    let (lazy, warnings) = open(&bundle, Finish::Lazy, |_| {});
    for case in [Case::new(2, 8), Case::new(2, 9)] {
        wait_until(|| generic_launches(&lazy, &case) == 1);
    }
    drop(lazy);
    assert!(matches!(&warnings.lock().unwrap()[..], [only] if only.contains("size is refused")));
    let result = open(&bundle, Finish::Eager, |_| {}).0.run(&Case::new(2, 8).inputs());
    assert_refused(result, ErrorKind::Compiler, &["kernel add", "size is refused"]);
}

/// A compiler that includes a named pipe waits until someone writes to it.
#[cfg(unix)]
mod hanging {
    use super::*;
    use std::os::unix::fs::OpenOptionsExt;

    fn bundle_that_waits_on(pipe: &Path) -> Bundle {
        assert!(std::process::Command::new("mkfifo").arg(pipe).status().unwrap().success());
        with_trap(&format!("#include {pipe:?}"))
    }

    #[test]
    fn a_hung_compiler_is_reported_or_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let bundle = bundle_that_waits_on(&folder.path().join("pipe"));
        let hurry = |options: &mut Options| options.compiler_timeout = Duration::from_secs(1);
        let (lazy, warnings) = open(&bundle, Finish::Lazy, hurry);
        wait_until(|| {
            Case::new(2, 8).check(&lazy);
            !warnings.lock().unwrap().is_empty()
        });
        assert!(warnings.lock().unwrap()[0].contains("did not finish"));
        let result = open(&bundle, Finish::Eager, hurry).0.run(&Case::new(2, 8).inputs());
        assert_refused(result, ErrorKind::Compiler, &["did not finish"]);
    }

    #[test]
    fn dropping_a_session_ends_its_compiler() {
        use std::io::Write;
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        let never = |options: &mut Options| options.compiler_timeout = Duration::MAX;
        let (session, warnings) = open(&bundle_that_waits_on(&pipe), Finish::Lazy, never);
        (0..2).for_each(|_| Case::new(2, 8).check(&session));
        // The pipe opens once the compiler reads it, and breaks once the compiler is gone.
        let mut writer = None;
        wait_until(|| {
            let mut options = std::fs::File::options();
            writer = options.write(true).custom_flags(libc::O_NONBLOCK).open(&pipe).ok();
            writer.is_some()
        });
        drop(session);
        let is_broken = |error: std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        wait_until(|| writer.as_ref().unwrap().write(b" ").is_err_and(is_broken));
        assert!(warnings.lock().unwrap().is_empty());
    }
}

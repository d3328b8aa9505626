//! The store never returns anything but what was put under the key.

use migx_finish::{Key, Store};
use std::fs::{self, File};
use std::time::{Duration, SystemTime};

fn key(name: &str) -> Key {
    Key::of([name.as_bytes()])
}

fn store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::new(folder.path().join("cache").join("kernels"));
    (folder, store)
}

fn age(store: &Store, name: &str, seconds: u64) {
    let file = File::options().write(true).open(store.folder().join(name)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(seconds)).unwrap();
}

#[test]
fn an_absent_store_misses_and_stays_absent() {
    let (_folder, store) = store();
    assert_eq!(store.get(&key("a")), None);
    store.trim(0);
    assert!(store.entries().is_empty() && !store.folder().exists());
}

#[test]
fn keys_keep_their_parts_apart() {
    assert_ne!(Key::of([&b"ab"[..], b"c"]), Key::of([&b"a"[..], b"bc"]));
}

#[test]
fn every_truncation_and_flipped_byte_is_a_miss_that_heals() {
    let (_folder, store) = store();
    store.put(&key("a"), b"code").unwrap();
    let path = &store.entries()[0].path;
    let sound = fs::read(path).unwrap();
    for position in 0..sound.len() {
        let mut flipped = sound.clone();
        flipped[position] ^= 1;
        for damaged in [&flipped, &sound[..position]] {
            fs::write(path, damaged).unwrap();
            assert_eq!(store.get(&key("a")), None, "at {position}");
        }
    }
    store.put(&key("a"), b"code").unwrap();
    assert_eq!(store.get(&key("a")).unwrap(), b"code");
}

#[test]
fn an_entry_under_another_name_is_a_miss() {
    let (_folder, store) = store();
    store.put(&key("a"), b"code").unwrap();
    fs::rename(&store.entries()[0].path, store.folder().join(key("b").to_string())).unwrap();
    assert_eq!(store.get(&key("b")), None);
}

#[test]
fn a_store_that_cannot_be_written_is_an_error_and_a_miss() {
    let (folder, store) = store();
    fs::write(folder.path().join("cache"), "a file in the way").unwrap();
    assert!(store.put(&key("a"), b"code").is_err());
    assert_eq!(store.get(&key("a")), None);
}

#[cfg(unix)]
#[test]
fn entries_are_private_and_those_that_others_may_write_are_ignored() {
    use std::os::unix::fs::PermissionsExt;
    let (_folder, store) = store();
    store.put(&key("a"), b"code").unwrap();
    let path = &store.entries()[0].path;
    for private in [path, store.folder()] {
        assert_eq!(private.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
    fs::set_permissions(path, fs::Permissions::from_mode(0o666)).unwrap();
    assert_eq!(store.get(&key("a")), None);
}

#[test]
fn trimming_takes_the_least_recently_used_and_leaves_other_files() {
    let (_folder, store) = store();
    for (name, seconds) in [("a", 300), ("b", 200), ("c", 100)] {
        store.put(&key(name), &[0; 1000]).unwrap();
        age(&store, &key(name).to_string(), seconds);
    }
    let others = [
        ("notes.txt", 9000, true),
        (".migx-partial-dead", 9000, false),
        (".migx-partial-busy", 1, true),
    ];
    for (name, seconds, _) in others {
        fs::write(store.folder().join(name), "text").unwrap();
        age(&store, name, seconds);
    }
    store.get(&key("a")).unwrap();
    store.trim(2500);
    assert_eq!(["a", "b", "c"].map(|name| store.is_sound(&key(name))), [true, false, true]);
    for (name, _, kept) in others {
        assert_eq!(store.folder().join(name).exists(), kept, "{name}");
    }
}

/// Windows refuses to replace a file that is being read, which costs a write and nothing else.
#[test]
fn racing_writers_and_readers_see_whole_entries() {
    let (_folder, store) = store();
    store.put(&key("a"), &[0; 50_000]).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let store = &store;
            scope.spawn(move || {
                for _ in 0..10 {
                    assert!(store.put(&key("a"), &[writer; 50_000]).is_ok() || cfg!(windows));
                    let whole = |bytes: Vec<u8>| bytes == [bytes[0]; 50_000];
                    assert!(store.get(&key("a")).map_or(cfg!(windows), whole));
                }
            });
        }
    });
    assert_eq!(fs::read_dir(store.folder()).unwrap().count(), 1);
}

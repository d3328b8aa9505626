//! What `build --dump` writes beside a bundle.

use crate::{Built, Device, Folder, Model};
use std::collections::BTreeMap;
use std::path::PathBuf;

pub struct Dump {
    pub built: Built,
    folder: Folder,
}

impl Model {
    /// Builds for one target, which for a CPU is one level.
    #[track_caller]
    pub fn dump_for(&self, device: &Device, flags: &[&str]) -> Dump {
        let folder = Folder::new();
        let dump = format!("--dump={}", folder.display());
        let built = self.build_for(&device.one_level(0), &[flags, &[&dump]].concat());
        Dump { built, folder }
    }
}

impl Dump {
    /// The files of the target.
    pub fn files(&self) -> Vec<PathBuf> {
        let entries = |folder: &std::path::Path| -> Vec<PathBuf> {
            folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
        };
        let targets = entries(&self.folder).into_iter().filter(|path| path.is_dir());
        entries(&targets.max().expect("a folder for the target"))
    }

    fn text(&self, name: &str) -> String {
        let file = self.files().into_iter().find(|file| file.ends_with(name));
        std::fs::read_to_string(file.expect(name)).unwrap()
    }

    /// The graph after all passes.
    pub fn optimized(&self) -> String {
        std::fs::read_to_string(self.folder.join("optimized.txt")).unwrap()
    }

    pub fn schedule(&self) -> String {
        self.text("schedule.txt")
    }

    /// The kind of each dispatch, those in branches and loops included.
    pub fn dispatches(&self) -> Vec<String> {
        const KINDS: [&str; 5] = ["fill", "statements", "matmul", "convolution", "attention"];
        let schedule = self.schedule();
        let first_words = schedule.lines().filter_map(|line| line.split_whitespace().next());
        first_words.filter(|word| KINDS.contains(word)).map(String::from).collect()
    }

    /// What a tuning file may choose for each problem, the default first.
    pub fn tilings(&self) -> BTreeMap<String, Vec<String>> {
        serde_json::from_str(&self.text("tilings.json")).unwrap()
    }
}

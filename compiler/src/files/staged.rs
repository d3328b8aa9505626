//! Files that appear whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// Starts the name of a file that is still being written.
pub(crate) const TEMPORARY_PREFIX: &str = ".migx-partial-";

/// A file that replaces its destination on [`Self::publish`], and vanishes if it is dropped.
/// A process that has the old file open keeps the old contents.
pub(crate) struct StagedFile {
    file: File,
    destination: PathBuf,
    place: Place,
}

enum Place {
    /// In the destination's folder with no name, so that even a killed process leaves nothing.
    #[cfg(target_os = "linux")]
    Unnamed,
    Named(TempPath),
    /// The destination is a pipe or a device such as /dev/null, which a rename would destroy.
    Elsewhere,
}

impl StagedFile {
    pub(crate) fn create(destination: &Path) -> io::Result<Self> {
        match fs::metadata(destination) {
            Ok(found) if found.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
            Ok(found) if !found.is_file() => {
                let file = tempfile::tempfile()?;
                return Ok(Self { file, destination: destination.into(), place: Place::Elsewhere });
            }
            _ => {}
        }
        // A link stays a link: the file that it points to is replaced.
        let destination = fs::canonicalize(destination).unwrap_or_else(|_| destination.into());
        let folder = folder_of(&destination);
        #[cfg(target_os = "linux")]
        if let Some(file) = unnamed::create(folder) {
            return Ok(Self { file, destination, place: Place::Unnamed });
        }
        let open =
            |path: &Path| OpenOptions::new().read(true).write(true).create_new(true).open(path);
        let (file, path) = temporary_names().make_in(folder, open)?.into_parts();
        Ok(Self { file, destination, place: Place::Named(path) })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(crate) fn publish(mut self) -> io::Result<()> {
        let path = match self.place {
            Place::Elsewhere => {
                self.file.rewind()?;
                let mut destination = OpenOptions::new().write(true).open(&self.destination)?;
                return io::copy(&mut self.file, &mut destination).map(drop);
            }
            Place::Named(path) => {
                self.file.sync_all()?;
                path
            }
            #[cfg(target_os = "linux")]
            Place::Unnamed => {
                self.file.sync_all()?;
                let link = |path: &Path| unnamed::link(&self.file, path);
                temporary_names().make_in(folder_of(&self.destination), link)?.into_temp_path()
            }
        };
        drop(self.file);
        fs::rename(&path, &self.destination)?;
        let _ = path.keep();
        Ok(())
    }
}

/// Replaces the file at `path` in one step.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> io::Result<()> {
    let staged = StagedFile::create(path)?;
    staged.file().write_all(contents)?;
    staged.publish()
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(TEMPORARY_PREFIX).rand_bytes(12);
    builder
}

/// A path to an open file, which need have no name. `None` where /proc is not mounted.
#[cfg(target_os = "linux")]
pub(crate) fn descriptor_path(file: &File) -> Option<String> {
    let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Path::new(&path).exists().then_some(path)
}

#[cfg(target_os = "linux")]
mod unnamed {
    use super::descriptor_path;
    use std::ffi::CString;
    use std::fs::{File, OpenOptions};
    use std::io;
    use std::os::unix::{ffi::OsStrExt, fs::OpenOptionsExt};
    use std::path::Path;

    /// `None` where the file system or the sandbox does not allow it.
    pub(super) fn create(folder: &Path) -> Option<File> {
        let mut options = OpenOptions::new();
        let file =
            options.read(true).write(true).custom_flags(libc::O_TMPFILE).open(folder).ok()?;
        descriptor_path(&file).map(|_| file)
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        let from = CString::new(descriptor_path(file).ok_or(io::ErrorKind::NotFound)?)?;
        let to = CString::new(path.as_os_str().as_bytes())?;
        let here = libc::AT_FDCWD;
        // SAFETY: both pointers are to terminated strings that outlive the call.
        let status = unsafe {
            libc::linkat(here, from.as_ptr(), here, to.as_ptr(), libc::AT_SYMLINK_FOLLOW)
        };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_abandoned_file_leaves_the_old_one_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.migx");
        write_whole(&path, b"old").unwrap();
        StagedFile::create(&path).unwrap().file().write_all(b"new").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn links_and_pipes_stay_what_they_are() {
        use std::os::unix::fs::FileTypeExt;
        let folder = tempfile::tempdir().unwrap();
        let [file, link, pipe] = ["file", "link", "pipe"].map(|name| folder.path().join(name));
        write_whole(&file, b"old").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();
        write_whole(&link, b"new").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&file).unwrap(), b"new");

        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
        std::thread::scope(|scope| {
            scope.spawn(|| write_whole(&pipe, b"piped").unwrap());
            assert_eq!(fs::read(&pipe).unwrap(), b"piped");
        });
        assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
    }
}

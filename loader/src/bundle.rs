//! An opened bundle.

use crate::linked::LinkedCode;
use crate::{Error, ErrorKind, Result, TensorInfo, interface};
use memmap2::{Mmap, MmapMut, MmapOptions};
use migx_format::{Contents, Digest, Entry, Metadata, Program, SectionKind, Span, StateLayout};
use std::ffi::c_void;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

/// What CPU kernels assume of the weights, which they read in place.
const ALIGNMENT: usize = 64;

/// A compiled model. Cloning is cheap.
///
/// Opening and inspecting is safe for any bytes, and runs none of the bundle's code. It checks
/// everything but the weights against its hash; [`verify`](Self::verify) checks the rest.
///
/// A file may hold several models, its [`entries`](Self::entries). A `Bundle` describes and runs
/// one of them: the first, unless it comes from [`with_entry`](Self::with_entry).
#[derive(Clone)]
pub struct Bundle(Arc<Opened>);

struct Opened {
    bytes: Arc<Bytes>,
    contents: Arc<Contents>,
    /// The position of the entry that the rest describes.
    entry: usize,
    linked_code: Option<LinkedCode>,
    inputs: Vec<TensorInfo>,
    outputs: Vec<TensorInfo>,
}

enum Bytes {
    /// With the file that is mapped, where the system tells files apart.
    Mapped(Mmap, Option<FileIdentity>),
    Static(&'static [u8]),
}

/// A device and an inode.
type FileIdentity = [u64; 2];

#[cfg(unix)]
fn identity(metadata: &std::fs::Metadata) -> Option<FileIdentity> {
    use std::os::unix::fs::MetadataExt;
    Some([metadata.dev(), metadata.ino()])
}

#[cfg(not(unix))]
fn identity(_: &std::fs::Metadata) -> Option<FileIdentity> {
    None
}

impl Bytes {
    fn as_slice(&self) -> &[u8] {
        match self {
            Self::Mapped(map, _) => map,
            Self::Static(bytes) => bytes,
        }
    }

    fn copy_of(bytes: &[u8]) -> io::Result<Self> {
        let mut map = MmapMut::map_anon(bytes.len())?;
        map.copy_from_slice(bytes);
        Ok(Self::Mapped(map.make_read_only()?, None))
    }

    fn of_part(file: &File, offset: u64, length: u64) -> io::Result<Self> {
        // Pages past the end of a file can be mapped, but not touched.
        let whole = file.metadata()?.len();
        if offset.checked_add(length).is_none_or(|end| end > whole) {
            return Err(io::Error::other(format!("the file has only {whole} bytes")));
        }
        // SAFETY: as for `of_file`.
        let map =
            unsafe { MmapOptions::new().offset(offset).len(crate::saturate(length)).map(file) }?;
        match map.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            true => Ok(Self::Mapped(map, None)),
            false => Self::copy_of(&map),
        }
    }

    fn of_file(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            // SAFETY: `Bundle::open` documents that the file must not be rewritten in place.
            return Ok(Self::Mapped(unsafe { Mmap::map(&file) }?, identity(&metadata)));
        }
        // A pipe cannot be mapped. Its start is checked first, as a device may never end.
        let mut bytes = Vec::new();
        file.by_ref().take(64).read_to_end(&mut bytes)?;
        if matches!(Contents::read(&bytes), Err(migx_format::Error::Truncated { .. })) {
            file.read_to_end(&mut bytes)?;
        }
        Self::copy_of(&bytes)
    }
}

impl Bundle {
    /// Maps a file. Processes that open the same file share one copy of its weights.
    ///
    /// As with a shared library, the file may be deleted or replaced by a rename while it is
    /// open, which is how `migx-aot build` replaces it, but it must not be rewritten in place.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_if(path.as_ref(), &|_| Ok(()))
    }

    /// `admit` sees the file's bytes before anything decodes them.
    pub(crate) fn open_if(path: &Path, admit: &dyn Fn(&[u8]) -> Result<()>) -> Result<Self> {
        let bytes = Bytes::of_file(path).map_err(|error| {
            Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display()))
        })?;
        admit(bytes.as_slice())
            .and_then(|()| Self::read(bytes))
            .map_err(|error| Error::new(error.kind(), format!("{}: {error}", path.display())))
    }

    /// Maps part of an open file, such as an uncompressed asset of an Android application. The file
    /// may be closed afterwards. Unless `offset` is a multiple of 64, the bundle is copied.
    pub fn from_file(file: &File, offset: u64, length: u64) -> Result<Self> {
        Self::read(Bytes::of_part(file, offset, length).map_err(|error| {
            let message = format!("cannot read {length} bytes at offset {offset}: {error}");
            Error::new(ErrorKind::Io, message)
        })?)
    }

    /// Copies a bundle from memory.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(Bytes::copy_of(bytes).map_err(|error| {
            let message = format!("cannot copy a bundle of {} bytes: {error}", bytes.len());
            Error::new(ErrorKind::OutOfMemory, message)
        })?)
    }

    /// Uses a bundle in place if it is aligned to 64 bytes, as
    /// [`include_bundle!`](crate::include_bundle) makes it, and otherwise copies it.
    pub fn from_static(bytes: &'static [u8]) -> Result<Self> {
        if bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            Self::read(Bytes::Static(bytes))
        } else {
            Self::from_bytes(bytes)
        }
    }

    fn read(bytes: Bytes) -> Result<Self> {
        let contents = Contents::read(bytes.as_slice()).map_err(Error::from_format)?;
        Self::of_entry(Arc::new(bytes), Arc::new(contents), 0, None)
    }

    fn of_entry(
        bytes: Arc<Bytes>,
        contents: Arc<Contents>,
        entry: usize,
        linked_code: Option<LinkedCode>,
    ) -> Result<Self> {
        let (inputs, outputs) =
            interface::describe(&contents.entries[entry].signature, &contents.roles[entry])?;
        Ok(Self(Arc::new(Opened { bytes, contents, entry, linked_code, inputs, outputs })))
    }

    /// The names of the file's models. One that was built alone is called `main`.
    pub fn entries(&self) -> Vec<&str> {
        self.all_entries().iter().map(|entry| entry.name.as_str()).collect()
    }

    /// Which of the [`entries`](Self::entries) this is.
    pub fn entry_name(&self) -> &str {
        &self.entry().name
    }

    /// Another model of the same file. Sessions on one device hold the weights that their entries
    /// have in common once.
    pub fn with_entry(&self, name: &str) -> Result<Self> {
        let entry = self.0.contents.find_entry(name).map_err(Error::argument)?;
        Self::of_entry(self.0.bytes.clone(), self.0.contents.clone(), entry, self.0.linked_code)
    }

    /// The same bundle, with the CPU code that `migx-aot link` has put into the application. Its
    /// sessions map nothing executable, and so finish no kernels on the CPU. The code of any other
    /// bundle is refused.
    ///
    /// # Safety
    ///
    /// `code` is the address of the symbol that `migx-aot link` defined, and stays loaded.
    pub unsafe fn with_linked_code(&self, code: *const c_void) -> Result<Self> {
        let Opened { bytes, contents, entry, .. } = &*self.0;
        // SAFETY: the caller's promise.
        let code = unsafe { LinkedCode::at(code, contents.digest) }?;
        Self::of_entry(bytes.clone(), contents.clone(), *entry, Some(code))
    }

    /// Where this program's code has to come from, if not from the bundle.
    pub(crate) fn linked_code(&self, program: &Program) -> Option<LinkedCode> {
        self.0.linked_code.filter(|_| program.target.is_cpu())
    }

    /// Checks the weights and the padding too. This reads the whole bundle.
    pub fn verify(&self) -> Result<()> {
        self.0.contents.verify(self.bytes()).map_err(Error::from_format)
    }

    /// Refuses any bundle but the one for which `migx-aot build --json` printed this digest.
    /// It includes [`verify`](Self::verify), so it vouches for every byte.
    pub fn expect_digest(&self, digest: &str) -> Result<()> {
        let expected: Digest =
            digest.parse().map_err(|error| Error::argument(format!("not a digest: {error}")))?;
        let found = self.0.contents.digest;
        if found != expected {
            let message = format!(
                "this is another bundle: found digest {found}, expected {expected}; \
                 fetch the right file, or update the digest"
            );
            return Err(Error::new(ErrorKind::Digest, message));
        }
        self.verify()
    }

    /// The 64 hexadecimal digits that identify the bundle.
    pub fn digest(&self) -> String {
        self.0.contents.digest.to_string()
    }

    /// Those that a [`State`](crate::State) holds are left out.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.inputs[..self.0.inputs.len() - self.state().tensors.len()]
    }

    /// Those that a [`State`](crate::State) holds are left out.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.outputs[..self.0.outputs.len() - self.state().tensors.len()]
    }

    /// Whether it was built with `--state`, so that each run needs a [`State`](crate::State).
    pub fn has_state(&self) -> bool {
        !self.state().tensors.is_empty()
    }

    /// The model's properties, producer, version and description.
    pub fn metadata(&self) -> &Metadata {
        &self.0.contents.metadata[self.0.entry]
    }

    /// The targets that the bundle has code for, such as `cuda:sm_90`.
    pub fn targets(&self) -> Vec<String> {
        self.entry().programs.iter().map(|program| program.target.to_string()).collect()
    }

    pub(crate) fn entry(&self) -> &Entry {
        &self.0.contents.entries[self.0.entry]
    }

    pub(crate) fn all_entries(&self) -> &[Entry] {
        &self.0.contents.entries
    }

    /// Whether both are known to have the very same bytes. Equal digests do not prove that, since
    /// the weights may not have been checked.
    pub(crate) fn is_same_file(&self, other: &Self) -> bool {
        match (&*self.0.bytes, &*other.0.bytes) {
            (Bytes::Mapped(_, Some(own)), Bytes::Mapped(_, Some(others))) => {
                own == others && self.0.contents.digest == other.0.contents.digest
            }
            _ => std::ptr::eq(self.bytes(), other.bytes()),
        }
    }

    pub(crate) fn state(&self) -> &StateLayout {
        &self.0.contents.states[self.0.entry]
    }

    /// Any of the signature's inputs, a state's too.
    pub(crate) fn input(&self, position: usize) -> &TensorInfo {
        &self.0.inputs[position]
    }

    pub(crate) fn weights(&self) -> &[u8] {
        self.0.contents.section(self.bytes(), SectionKind::WEIGHTS)
    }

    pub(crate) fn code(&self, span: Span) -> &[u8] {
        self.0.contents.code(self.bytes(), span)
    }

    #[cfg(feature = "finish")]
    pub(crate) fn source(&self, pieces: &[Span]) -> String {
        self.0.contents.source(self.bytes(), pieces)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.bytes.as_slice()
    }
}

impl std::fmt::Debug for Bundle {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Bundle({})", self.0.contents.digest)
    }
}

/// Embeds a bundle in the program, and opens it in place.
///
/// It takes a path as `include_bytes!` does, and gives a `Result<Bundle>`.
#[macro_export]
macro_rules! include_bundle {
    ($path:expr) => {{
        #[repr(C, align(64))]
        struct Aligned<Bytes: ?Sized>(Bytes);
        static BUNDLE: &Aligned<[u8]> = &Aligned(*include_bytes!($path));
        $crate::Bundle::from_static(&BUNDLE.0)
    }};
}

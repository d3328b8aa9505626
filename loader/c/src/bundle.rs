//! Opening a bundle, and listing its inputs and outputs.

use crate::metadata::{MetadataInfo, Property};
use crate::pointer::{array, borrow, borrow_file, c_string, create, file_path, free, text};
use crate::status::{Result, Status, guard};
use crate::tensor::element_number;
use migx_loader::{Bundle, Dimension, Labels, TensorInfo};
use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;

/// One axis of an input or an output.
#[repr(C)]
pub struct DimensionInfo {
    /// Null if the size is fixed. Else a dynamic dimension's name or, for an output, a formula of
    /// those, or "?" if the size depends on data.
    pub name: *const c_char,
    /// Both ends are included. They are equal for a fixed size.
    pub minimum: usize,
    pub maximum: usize,
}

/// An input or an output. It is valid until its bundle is freed.
#[repr(C)]
pub struct PortInfo {
    pub name: *const c_char,
    pub element: u32,
    pub rank: usize,
    pub shape: *const DimensionInfo,
}

/// A compiled model. Opening and inspecting one is safe for any bytes.
pub struct BundleHandle {
    pub(crate) bundle: Bundle,
    digest: CString,
    entries: Vec<*const c_char>,
    inputs: Vec<PortInfo>,
    outputs: Vec<PortInfo>,
    /// For each output.
    labels: Vec<Vec<CString>>,
    pub(crate) metadata: MetadataInfo,
    pub(crate) storage: Storage,
}

/// What the descriptions point to.
#[derive(Default)]
pub(crate) struct Storage {
    names: Vec<CString>,
    shapes: Vec<Vec<DimensionInfo>>,
    pub(crate) properties: Vec<Property>,
}

impl Storage {
    pub(crate) fn name(&mut self, name: &str) -> *const c_char {
        self.names.push_mut(c_string(name)).as_ptr()
    }

    fn dimension(&mut self, dimension: &Dimension) -> DimensionInfo {
        let (minimum, maximum) = match *dimension {
            Dimension::Fixed(size) => {
                return DimensionInfo { name: ptr::null(), minimum: size, maximum: size };
            }
            Dimension::Dynamic { minimum, maximum, .. } => (minimum, maximum),
            _ => (0, usize::MAX),
        };
        DimensionInfo { name: self.name(&dimension.to_string()), minimum, maximum }
    }

    fn port(&mut self, info: &TensorInfo) -> PortInfo {
        let shape = info.shape.iter().map(|dimension| self.dimension(dimension)).collect();
        PortInfo {
            name: self.name(&info.name),
            element: element_number(info.element),
            rank: info.shape.len(),
            shape: self.shapes.push_mut(shape).as_ptr(),
        }
    }
}

fn labels(info: &TensorInfo) -> Vec<CString> {
    let labels = info.labels.as_ref().map(Labels::to_strings).unwrap_or_default();
    labels.iter().map(|label| c_string(label)).collect()
}

pub(crate) fn describe(bundle: migx_loader::Result<Bundle>) -> Result<BundleHandle> {
    let bundle = bundle?;
    let mut storage = Storage::default();
    let [inputs, outputs] = [bundle.inputs(), bundle.outputs()]
        .map(|infos| infos.iter().map(|info| storage.port(info)).collect());
    let entries = bundle.entries().into_iter().map(|name| storage.name(name)).collect();
    let digest = c_string(&bundle.digest());
    let labels = bundle.outputs().iter().map(labels).collect();
    let metadata = storage.metadata(bundle.metadata());
    Ok(BundleHandle { bundle, digest, entries, inputs, outputs, labels, metadata, storage })
}

unsafe fn open_memory(
    data: *const c_void,
    bytes: usize,
    bundle: *mut *mut BundleHandle,
    open: fn(&'static [u8]) -> migx_loader::Result<Bundle>,
) -> Status {
    // SAFETY: the library's contract, by which the bytes last for as long as `open` keeps them.
    guard(|| unsafe {
        create(bundle, "bundle", || describe(open(array(data.cast(), bytes, "data")?)))
    })
}

/// Maps a file, and checks all but its weights. The path is UTF-8 on Windows. While the bundle
/// is in use the file may be deleted or replaced by a rename, but not rewritten in place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_open(
    path: *const c_char,
    bundle: *mut *mut BundleHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(bundle, "bundle", || describe(Bundle::open(file_path(path, "path")?)))
    })
}

/// Maps part of an open file, as AAsset_openFileDescriptor64 describes an Android asset. The
/// descriptor stays the caller's, and may be closed afterwards. Unless `offset` is a multiple of 64,
/// the bundle is copied. Not on Windows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_open_descriptor(
    descriptor: c_int,
    offset: u64,
    length: u64,
    bundle: *mut *mut BundleHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(bundle, "bundle", || {
            describe(Bundle::from_file(&*borrow_file(descriptor)?, offset, length))
        })
    })
}

/// Makes a bundle that runs the CPU code which `migx-aot link` has put into the application, and
/// so maps nothing executable. Declare that as `extern const char migx_linked_code[];`. The code of
/// any other bundle is refused. Each of the two bundles is freed by itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_with_linked_code(
    bundle: *const BundleHandle,
    code: *const c_void,
    linked: *mut *mut BundleHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(linked, "linked", || {
            describe(borrow(bundle, "bundle")?.bundle.with_linked_code(code))
        })
    })
}

/// Copies a bundle from memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_from_memory(
    data: *const c_void,
    bytes: usize,
    bundle: *mut *mut BundleHandle,
) -> Status {
    // SAFETY: the library's contract.
    unsafe { open_memory(data, bytes, bundle, Bundle::from_bytes) }
}

/// Uses a bundle that stays unchanged in memory for the rest of the process, such as an embedded
/// one. It is copied only if it is not aligned to 64 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_from_static(
    data: *const c_void,
    bytes: usize,
    bundle: *mut *mut BundleHandle,
) -> Status {
    // SAFETY: the library's contract.
    unsafe { open_memory(data, bytes, bundle, Bundle::from_static) }
}

/// Checks the weights too. Unless `digest` is null, it also refuses any bundle but the one for
/// which `migx-aot build --json` printed that digest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_verify(
    bundle: *const BundleHandle,
    digest: *const c_char,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        let bundle = &borrow(bundle, "bundle")?.bundle;
        Ok(if digest.is_null() {
            bundle.verify()
        } else {
            bundle.expect_digest(text(digest, "digest")?)
        }?)
    })
}

/// The 64 hexadecimal digits that identify the bundle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_digest(bundle: *const BundleHandle) -> *const c_char {
    // SAFETY: the library's contract.
    unsafe { bundle.as_ref() }.map_or(ptr::null(), |bundle| bundle.digest.as_ptr())
}

/// The name of the file's model at a position, or null past the last. A bundle that was just
/// opened stands for the first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_entry_name(
    bundle: *const BundleHandle,
    position: usize,
) -> *const c_char {
    // SAFETY: the library's contract.
    let name = unsafe { bundle.as_ref() }.and_then(|bundle| bundle.entries.get(position));
    name.copied().unwrap_or(ptr::null())
}

/// Makes a bundle for the model of this name in the same file. Each is freed by itself. Sessions
/// on one device hold the weights that their entries have in common once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_with_entry(
    bundle: *const BundleHandle,
    name: *const c_char,
    entry: *mut *mut BundleHandle,
) -> Status {
    // SAFETY: the library's contract.
    guard(|| unsafe {
        create(entry, "entry", || {
            describe(borrow(bundle, "bundle")?.bundle.with_entry(text(name, "name")?))
        })
    })
}

/// The input at a position, or null past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_input(
    bundle: *const BundleHandle,
    position: usize,
) -> *const PortInfo {
    // SAFETY: the library's contract.
    let input = unsafe { bundle.as_ref() }.and_then(|bundle| bundle.inputs.get(position));
    input.map_or(ptr::null(), ptr::from_ref)
}

/// The output at a position, or null past the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_output(
    bundle: *const BundleHandle,
    position: usize,
) -> *const PortInfo {
    // SAFETY: the library's contract.
    let output = unsafe { bundle.as_ref() }.and_then(|bundle| bundle.outputs.get(position));
    output.map_or(ptr::null(), ptr::from_ref)
}

/// For an output whose rows stand for maps, such as a classifier's probabilities, the key of a
/// column, with integers in decimal. Null past the last column, and for any other output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_output_label(
    bundle: *const BundleHandle,
    position: usize,
    column: usize,
) -> *const c_char {
    // SAFETY: the library's contract.
    let labels = unsafe { bundle.as_ref() }.and_then(|bundle| bundle.labels.get(position));
    labels.and_then(|labels| labels.get(column)).map_or(ptr::null(), |label| label.as_ptr())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_free(bundle: *mut BundleHandle) {
    // SAFETY: the library's contract.
    unsafe { free(bundle) }
}

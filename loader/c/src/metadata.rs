//! What a model says about itself.

use crate::bundle::{BundleHandle, Storage};
use migx_loader::Metadata;
use std::ffi::{CStr, c_char};
use std::ptr;

/// One of a model's properties, such as a classifier's labels.
#[repr(C)]
pub struct Property {
    pub key: *const c_char,
    pub value: *const c_char,
}

/// What a model says about itself, in UTF-8. A text that it leaves out is empty, and never null.
/// It is valid until its bundle is freed.
#[repr(C)]
pub struct MetadataInfo {
    /// The tool that wrote the model.
    pub producer_name: *const c_char,
    pub producer_version: *const c_char,
    pub domain: *const c_char,
    /// The model's own version.
    pub version: i64,
    pub description: *const c_char,
    pub graph_name: *const c_char,
    pub graph_description: *const c_char,
    pub property_count: usize,
    /// In order of their keys.
    pub properties: *const Property,
}

impl Storage {
    pub(crate) fn metadata(&mut self, metadata: &Metadata) -> MetadataInfo {
        for (key, value) in &metadata.properties {
            let property = Property { key: self.name(key), value: self.name(value) };
            self.properties.push(property);
        }
        MetadataInfo {
            producer_name: self.name(&metadata.producer_name),
            producer_version: self.name(&metadata.producer_version),
            domain: self.name(&metadata.domain),
            version: metadata.version,
            description: self.name(&metadata.description),
            graph_name: self.name(&metadata.graph_name),
            graph_description: self.name(&metadata.graph_description),
            property_count: self.properties.len(),
            properties: self.properties.as_ptr(),
        }
    }
}

/// The model's properties, producer, version and description.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_metadata(bundle: *const BundleHandle) -> *const MetadataInfo {
    // SAFETY: the library's contract.
    unsafe { bundle.as_ref() }.map_or(ptr::null(), |bundle| &bundle.metadata)
}

/// The value of the model's property with this key, or null if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn migx_bundle_property(
    bundle: *const BundleHandle,
    key: *const c_char,
) -> *const c_char {
    if bundle.is_null() || key.is_null() {
        return ptr::null();
    }
    // SAFETY: the library's contract; the properties' keys are the bundle's own C strings.
    unsafe {
        let mut properties = (*bundle).storage.properties.iter();
        let found = properties.find(|property| CStr::from_ptr(property.key) == CStr::from_ptr(key));
        found.map_or(ptr::null(), |property| property.value)
    }
}

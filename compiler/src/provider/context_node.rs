//! EPContext nodes, in which a model keeps a partition's bundle or the name of its file.

use super::NAME;
use super::abi::*;
use super::options::ProviderOptions;
use super::runtime::{api, c_string, check, get};
use crate::failure::{Explain, Result, fail};
use crate::files;
use migx_loader::Bundle;
use std::ffi::{CStr, CString, c_int};
use std::path::{Component, Path};

const OPERATOR: &CStr = c"EPContext";
const DOMAIN: &CStr = c"com.microsoft";
const SOURCE: &CStr = c"source";
const EMBED_MODE: &CStr = c"embed_mode";
/// The bundle if it is embedded, and otherwise its path from the model's folder.
const CONTENTS: &CStr = c"ep_cache_context";

/// Whether it is an EPContext node that this provider wrote.
pub fn is_ours(node: &OrtNode) -> Result<bool> {
    Ok(node.operator()?.as_bytes() == OPERATOR.to_bytes()
        && node.domain()?.as_bytes() == DOMAIN.to_bytes()
        && attribute::<u8>(node, SOURCE)? == NAME.to_bytes())
}

/// Empty if there is no such attribute.
fn attribute<T: bytemuck::Pod>(node: &OrtNode, name: &CStr) -> Result<Vec<T>> {
    for attribute in node.attributes()? {
        if attribute.name()?.as_bytes() == name.to_bytes() {
            return attribute.contents();
        }
    }
    Ok(Vec::new())
}

/// `model` is the path of the EPContext model, if that is known.
pub fn open(node: &OrtNode, model: Option<&Path>) -> Result<Bundle> {
    let contents = attribute::<u8>(node, CONTENTS)?;
    if attribute::<i64>(node, EMBED_MODE)? != [0] {
        return Bundle::from_bytes(&contents).plainly();
    }
    let name = Path::new(std::str::from_utf8(&contents).explain(|| "the name of its bundle")?);
    if !name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        fail!("its bundle {name:?} must be a relative path beneath the model's folder");
    }
    let Some(model) = model else {
        fail!(
            "its bundle is in the file {name:?}; load the model from its path, or give that in the \
             session's entry ep.context_file_path"
        );
    };
    Bundle::open(files::folder_of(model).join(name)).plainly()
}

/// Makes the node that stands for `bundle`, whose file has these `bytes`. ONNX Runtime takes it over.
pub fn write(
    name: &str,
    bundle: &Bundle,
    bytes: &[u8],
    options: &ProviderOptions,
) -> Result<*mut OrtNode> {
    // A model that is written to memory has no folder for a second file.
    let beside = options.context_path.as_ref().filter(|_| !options.embeds_bundles);
    let file = beside.map(|model| write_beside(model, bundle, bytes)).transpose()?;
    let contents = file.as_ref().map_or(bytes, String::as_bytes);
    let Ok(length) = c_int::try_from(contents.len()) else {
        fail!("a bundle of 2 GiB or more cannot be embedded; compile to a file, without embedding");
    };
    let embed_mode = i64::from(file.is_none());
    let wanted = [
        (CONTENTS, ORT_OP_ATTR_STRING, contents.as_ptr(), length),
        (SOURCE, ORT_OP_ATTR_STRING, NAME.as_ptr().cast(), NAME.count_bytes() as c_int),
        (EMBED_MODE, ORT_OP_ATTR_INT, (&raw const embed_mode).cast(), 1),
    ];
    let [inputs, outputs] = [bundle.inputs(), bundle.outputs()]
        .map(|ports| Vec::from_iter(ports.iter().map(|port| c_string(&port.name))));
    let pointers = |names: &[CString]| Vec::from_iter(names.iter().map(|name| name.as_ptr()));

    let mut attributes = wanted.map(|_| std::ptr::null_mut());
    // SAFETY: the contract. All data is copied, and has the stated length. `CreateNode` nulls the
    // attributes that it has released, and releasing null does nothing.
    unsafe {
        let made = wanted.iter().zip(&mut attributes).try_for_each(
            |(&(name, kind, data, length), result)| {
                check(api().CreateOpAttr(name.as_ptr(), data.cast(), length, kind, result))
            },
        );
        let node = made.and_then(|()| {
            get(|node| {
                (*api().GetModelEditorApi()).CreateNode(
                    OPERATOR.as_ptr(),
                    DOMAIN.as_ptr(),
                    c_string(name).as_ptr(),
                    pointers(&inputs).as_ptr(),
                    inputs.len(),
                    pointers(&outputs).as_ptr(),
                    outputs.len(),
                    attributes.as_mut_ptr(),
                    attributes.len(),
                    node,
                )
            })
        });
        attributes.into_iter().for_each(|attribute| api().ReleaseOpAttr(attribute));
        node
    }
}

/// The digest in the file's name keeps a later compilation from replacing an earlier model's bundle.
fn write_beside(model: &Path, bundle: &Bundle, bytes: &[u8]) -> Result<String> {
    let stem = model.file_stem().unwrap_or_default().to_string_lossy();
    let name = format!("{stem}.{}.migx", &bundle.digest()[..16]);
    let path = files::folder_of(model).join(&name);
    files::write_whole(&path, bytes).writing(&path)?;
    Ok(name)
}

//! Weights in files beside the model.

use super::errors::ReadError;
use super::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensor, TensorProto};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const EXTERNAL: i32 = 1;

pub struct ExternalFile {
    pub path: PathBuf,
    pub bytes: Bytes,
}

/// Maps a regular file, or reads it if it is small.
fn load(path: &Path) -> io::Result<Bytes> {
    // A process has only so many maps, and some models have a file for each tensor.
    const LEAST_MAPPED: u64 = 1 << 16;
    let file = std::fs::File::open(path)?;
    if file.metadata()?.len() >= LEAST_MAPPED {
        return crate::files::map(&file);
    }
    let mut bytes = Vec::new();
    file.take(LEAST_MAPPED).read_to_end(&mut bytes)?;
    Ok(bytes.into())
}

/// Gives every external tensor of the model its bytes, and returns the files by location.
pub(super) fn attach(
    model: &mut ModelProto,
    model_path: Option<&Path>,
    allow_links: bool,
) -> Result<Vec<ExternalFile>, ReadError> {
    let mut tensors = Vec::new();
    model.graph.iter_mut().for_each(|graph| collect_graph(graph, &mut tensors));
    for function in &mut model.functions {
        collect_nodes(&mut function.node, &mut tensors);
        collect_attributes(&mut function.attribute_proto, &mut tensors);
    }
    let mut files = BTreeMap::new();
    for tensor in tensors.into_iter().filter(|tensor| tensor.data_location == EXTERNAL) {
        let location = entry(tensor, "location").unwrap_or_default().to_owned();
        let fault = |reason| ReadError::External { location: location.clone(), reason };
        if !files.contains_key(&location) {
            let in_memory = || fault("a model in memory must hold all its weights".into());
            let folder = crate::files::folder_of(model_path.ok_or_else(in_memory)?);
            let file = open(folder, &location, allow_links).map_err(fault)?;
            files.insert(location.clone(), file);
        }
        tensor.raw_data = Some(extract(tensor, &files[&location].bytes).map_err(fault)?);
    }
    Ok(files.into_values().collect())
}

/// The inverse of [`attach`], with a nameless file for each tensor.
pub(super) fn detach(graph: &mut GraphProto) -> Vec<ExternalFile> {
    let mut tensors = Vec::new();
    collect_graph(graph, &mut tensors);
    let contents = tensors.into_iter().map(|tensor| tensor.raw_data.take().unwrap_or_default());
    contents.map(|bytes| ExternalFile { path: PathBuf::new(), bytes }).collect()
}

fn entry<'a>(tensor: &'a TensorProto, key: &str) -> Option<&'a str> {
    tensor.external_data.iter().rfind(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

fn open(folder: &Path, location: &str, allow_links: bool) -> Result<ExternalFile, String> {
    // The rules are the same on every system, so that a model is accepted everywhere or nowhere.
    let parts: Vec<&str> = location.split(['/', '\\']).collect();
    let has_drive =
        matches!(location.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    if parts[0].is_empty() || has_drive || parts.contains(&"..") {
        return Err("the location is invalid; it must be a relative path beneath the model's \
                    folder, without \"..\""
            .into());
    }
    let path: PathBuf = parts.iter().fold(folder.to_owned(), |path, part| path.join(part));
    let target = path.canonicalize().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => format!(
            "{} is missing; the model keeps its weights in that file, so copy or download it too",
            path.display()
        ),
        _ => error.to_string(),
    })?;
    let folder = folder.canonicalize().map_err(|error| error.to_string())?;
    if !allow_links && !target.starts_with(hugging_face_repository(&folder).unwrap_or(&folder)) {
        return Err(format!(
            "it is a link to {}, outside the model's folder; if you trust the model, pass \
             --allow-external-links",
            target.display()
        ));
    }
    if !target.is_file() {
        return Err(format!("{} is not a regular file", path.display()));
    }
    let bytes = load(&target).map_err(|error| error.to_string())?;
    Ok(ExternalFile { path, bytes })
}

/// The cache has `models--OWNER--NAME/snapshots/REVISION/FILE`, linked to `../../blobs/HASH`.
fn hugging_face_repository(folder: &Path) -> Option<&Path> {
    let snapshots = folder.ancestors().filter(|ancestor| ancestor.ends_with("snapshots"));
    snapshots.filter_map(Path::parent).find(|repository| {
        let name = repository.file_name().unwrap_or_default().to_string_lossy();
        ["models--", "datasets--", "spaces--"].iter().any(|kind| name.starts_with(kind))
    })
}

fn extract(tensor: &TensorProto, file: &Bytes) -> Result<Bytes, String> {
    let name = &tensor.name;
    let number = |key| match entry(tensor, key) {
        Some(text) => text.parse::<usize>().map(Some).map_err(|_| {
            format!("the {key} {text:?} of the tensor {name:?} is invalid; expected a whole number")
        }),
        None => Ok(None),
    };
    let offset = number("offset")?.unwrap_or(0);
    let length = number("length")?.filter(|&length| length > 0);
    let length = length.or_else(|| super::tensors::stored_bytes(tensor)).unwrap_or(0);
    match offset.checked_add(length).filter(|&end| end <= file.len()) {
        Some(end) => Ok(file.slice(offset..end)),
        None => Err(format!(
            "the tensor {name:?} needs {length} bytes at offset {offset}, but the file has {}; {}",
            file.len(),
            crate::files::recognize_placeholder(file)
                .unwrap_or("it is truncated, or belongs to another model")
        )),
    }
}

fn collect_graph<'a>(graph: &'a mut GraphProto, found: &mut Vec<&'a mut TensorProto>) {
    found.extend(&mut graph.initializer);
    found.extend(graph.sparse_initializer.iter_mut().flat_map(sparse_parts));
    collect_nodes(&mut graph.node, found);
}

fn collect_nodes<'a>(nodes: &'a mut [NodeProto], found: &mut Vec<&'a mut TensorProto>) {
    nodes.iter_mut().for_each(|node| collect_attributes(&mut node.attribute, found));
}

fn collect_attributes<'a>(
    attributes: &'a mut [AttributeProto],
    found: &mut Vec<&'a mut TensorProto>,
) {
    for attribute in attributes {
        found.extend(attribute.tensor.as_deref_mut());
        found.extend(attribute.sparse_tensor.as_deref_mut().into_iter().flat_map(sparse_parts));
        attribute.graph.iter_mut().for_each(|graph| collect_graph(graph, found));
    }
}

fn sparse_parts(sparse: &mut SparseTensor) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;
    use crate::onnx::proto::Entry;
    use std::os::unix::fs::FileExt;

    #[test]
    fn offsets_may_be_past_four_gibibytes() {
        let folder = tempfile::tempdir().unwrap();
        let offset = (1u64 << 32) + 3;
        let file = std::fs::File::create(folder.path().join("weights")).unwrap();
        file.write_all_at(b"abcd", offset).unwrap();
        let entries = [("location", "weights".into()), ("offset", offset.to_string())];
        let external_data = entries.map(|(key, value)| Entry { key: key.into(), value }).into();
        let tensor = TensorProto {
            data_type: 1,
            data_location: EXTERNAL,
            external_data,
            ..Default::default()
        };
        let graph = GraphProto { initializer: vec![tensor], ..Default::default() };
        let mut model = ModelProto { graph: Some(graph), ..Default::default() };
        attach(&mut model, Some(&folder.path().join("model.onnx")), false).unwrap();
        assert_eq!(model.graph.unwrap().initializer[0].raw_data.as_deref(), Some(&b"abcd"[..]));
    }
}

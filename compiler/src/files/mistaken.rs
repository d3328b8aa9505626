//! Recognises the files that people pass by mistake in place of a model, a bundle or a tensor.

/// Says what a file is and what to do about it, if its first bytes give it away.
pub(crate) fn recognize(bytes: &[u8]) -> Option<&'static str> {
    let head = &bytes[..bytes.len().min(4096)];
    let at = |offset: usize, magic: &[u8]| {
        head.get(offset..).is_some_and(|rest| rest.starts_with(magic))
    };
    let holds = |needle: &[u8]| head.windows(needle.len()).any(|window| window == needle);
    let says = |openings: &[&str]| opens_with(head, openings);

    Some(if bytes.is_empty() {
        "it is empty; download or export it again"
    } else if let Some(found) = recognize_placeholder(head) {
        found
    } else if says(&["<?xml"]) {
        "it is XML, such as a server's error page or an OpenVINO model; get the ONNX file"
    } else if head.len() >= 64 && head.iter().all(|&byte| byte == 0) {
        "it starts with zeros, as an unfinished download does; download it again"
    } else if at(0, b"PK\x03\x04") && holds(b".npy") {
        "it is a NumPy .npz archive; save each array with numpy.save"
    } else if at(0, b"PK\x03\x04") && holds(b"metadata.json") {
        "it is a Keras model; export it with model.export(path, format=\"onnx\")"
    } else if at(0, b"PK\x03\x04") && (holds(b"/data") || holds(b".pkl") || holds(b"/version")) {
        "it is a PyTorch file; export the model with torch.onnx.export"
    } else if at(0, b"PK\x03\x04") {
        "it is a ZIP archive, such as a PyTorch file; unpack it, or use torch.onnx.export"
    } else if matches!(head, [0x80, 2..=5, ..]) {
        "it is a Python pickle, such as a PyTorch checkpoint; export with torch.onnx.export"
    } else if at(4, b"\0\0\0\0{\"") {
        "it is a safetensors file, which has weights but no graph; export the model to ONNX"
    } else if at(0, b"GGUF") {
        "it is a GGUF file; export the original model to ONNX"
    } else if at(4, b"TFL3") {
        "it is a TensorFlow Lite model; convert it with tf2onnx"
    } else if at(0, b"\x89HDF\r\n") {
        "it is an HDF5 file, such as a Keras or TensorFlow model; convert it with tf2onnx"
    } else if at(0, b"\x08\x01\x12")
        && (holds(b"serve") || holds(b"Placeholder") || holds(b"dtype"))
    {
        "it is a TensorFlow SavedModel; convert it with tf2onnx"
    } else if at(0, b"\x0a") && (holds(b"\x12\x0bPlaceholder") || holds(b"\x12\x05Const")) {
        "it is a TensorFlow graph; convert it with tf2onnx"
    } else if at(4, b"ORTM") {
        "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from"
    } else if at(0, b"ftrt") || at(0, b"ptrt") {
        "it is a TensorRT engine; use the .onnx file that it was made from"
    } else if at(0, b"\x1f\x8b") || at(257, b"ustar") || at(0, b"\x28\xb5\x2f\xfd") {
        "it is compressed or an archive; unpack it first"
    } else if at(0, b"\x93NUMPY") {
        "it is a NumPy array; pass it as --input NAME=FILE"
    } else if at(0, b"\x89PNG") || at(0, b"\xff\xd8\xff") {
        "it is an image; preprocess it as the model needs and save it with numpy.save"
    } else if says(&["{\"", "{\n", "{\r", "{ "]) && head.is_ascii() {
        "it is JSON, such as a configuration or a server's error message"
    } else if head.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        "it is text, such as a server's error message or a model in a text format"
    } else {
        return None;
    })
}

/// The files whose marks are too long to occur in bare weights by chance.
pub(crate) fn recognize_placeholder(bytes: &[u8]) -> Option<&'static str> {
    Some(if opens_with(bytes, &["version https://git-lfs"]) {
        "it is a Git LFS pointer; fetch the real file with `git lfs pull`"
    } else if opens_with(bytes, &["/annex/objects/"]) {
        "it is a git-annex pointer; fetch the real file with `git annex get`"
    } else if opens_with(bytes, &["<!doctype html", "<html>", "<html "]) {
        "it is an HTML page; download the raw file (on Hugging Face, /resolve/ and not /blob/)"
    } else {
        return None;
    })
}

fn opens_with(bytes: &[u8], lowercase_openings: &[&str]) -> bool {
    let (head, ..) = encoding_rs::UTF_8.decode(&bytes[..bytes.len().min(256)]);
    let text = head.trim_start().to_ascii_lowercase();
    lowercase_openings.iter().any(|opening| text.starts_with(opening))
}

#[cfg(test)]
mod tests {
    use super::recognize;

    #[test]
    fn mistaken_files_are_named() {
        let cases: &[(&[u8], &str)] = &[
            (b"", "empty"),
            (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\n", "Git LFS"),
            (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML"),
            (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch"),
            (b"PK\x03\x04\0\0arr_0.npy", ".npz"),
            (b"\x80\x02\x8a\x0a", "PyTorch"),
            (b"\x50\0\0\0\0\0\0\0{\"weight\":", "safetensors"),
            (b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
            (b"\x0a\x30\x0a\x01x\x12\x0bPlaceholder", "TensorFlow graph"),
            (b"\x08\x01\x12\x80\x01\x0a\x05serve", "SavedModel"),
            (b"{\"error\": \"gated\"}", "JSON"),
            (b"Entry not found", "text"),
            (&[0; 100], "zeros"),
        ];
        for (bytes, name) in cases {
            assert!(recognize(bytes).is_some_and(|found| found.contains(name)), "{name}");
        }
        assert_eq!(recognize(b"\x08\x08\x12\x07pytorch\x1a\x032.1"), None);
    }
}

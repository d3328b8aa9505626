//! Models as they are saved.

use super::*;
use onnx_protobuf::tensor_proto::DataLocation;
use onnx_protobuf::{SparseTensorProto, StringStringEntryProto};
use std::io::{Seek, SeekFrom, Write};

/// Adds a weight that is in another file to its input.
fn external(entries: &[(&str, &str)]) -> ModelProto {
    let mut proto = single(18, "Add", F32, "2", &[floats(&[0.0, 0.0])]).proto();
    let weight = &mut proto.graph.as_mut().unwrap().initializer[0];
    weight.raw_data.clear();
    weight.data_location = DataLocation::EXTERNAL.into();
    for (key, value) in entries {
        let (key, value) = (key.to_string(), value.to_string());
        weight.external_data.push(StringStringEntryProto { key, value, ..Default::default() });
    }
    proto
}

fn write_weight(path: &Path, offset: u64) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = std::fs::File::create(path).unwrap();
    file.seek(SeekFrom::Start(offset)).unwrap();
    file.write_all(&[10f32.to_le_bytes(), 20f32.to_le_bytes()].concat()).unwrap();
}

#[track_caller]
fn assert_has_weight(path: &Path, flags: &[&str]) {
    match run_file(path, &[floats(&[1.0, 2.0])], flags) {
        Ok(outputs) => assert_eq!(outputs, [floats(&[11.0, 22.0])]),
        Err(outcome) => panic!("{outcome}"),
    }
}

#[test]
fn weights_may_lie_unaligned_in_a_folder() {
    let (folder, offset) = (Folder::new(), (1 << 20) + 3);
    write_weight(&folder.join("parts/weights"), offset);
    let path = folder.join("model.onnx");
    save(&external(&[("location", "./parts/weights"), ("offset", &offset.to_string())]), &path);
    assert_has_weight(&path, &[]);
}

#[test]
fn external_locations_offsets_and_lengths_are_checked() {
    let folder = Folder::new();
    let (path, outside) = (folder.join("model/model.onnx"), folder.join("outside"));
    write_weight(&outside, 0);
    write_weight(&folder.join("model/weights"), 0);
    std::fs::create_dir(folder.join("model/folder")).unwrap();
    std::fs::write(folder.join("model/pointer"), "version https://git-lfs.github.com/spec/v1\n")
        .unwrap();
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("location", "../outside")], "beneath the model's folder"),
        (&[("location", "folder\\..\\..\\outside")], "beneath the model's folder"),
        (&[("location", outside.to_str().unwrap())], "beneath the model's folder"),
        (&[("location", "C:weights")], "beneath the model's folder"),
        (&[], "beneath the model's folder"),
        (&[("location", "folder")], "not a regular file"),
        (&[("location", "weights"), ("offset", "1")], "truncated"),
        (&[("location", "weights"), ("offset", "18446744073709551615")], "truncated"),
        (&[("location", "weights"), ("offset", "-4")], "whole number"),
        (&[("location", "weights"), ("length", "4")], "needs 8 bytes"),
        (&[("location", "pointer"), ("offset", "4096")], "Git LFS"),
    ];
    for (entries, phrase) in cases {
        save(&external(entries), &path);
        assert_refused(&path, &[phrase]);
    }
}

#[test]
#[cfg(unix)]
fn links_are_followed_within_a_hugging_face_repository_and_elsewhere_on_request() {
    use std::os::unix::fs::symlink;
    let folder = Folder::new();
    let (blobs, snapshot) =
        (folder.join("models--a--b/blobs"), folder.join("models--a--b/snapshots/1/onnx"));
    std::fs::create_dir_all(&snapshot).unwrap();
    save(&external(&[("location", "model.onnx_data")]), &blobs.join("11"));
    write_weight(&blobs.join("22"), 0);
    symlink("../../../blobs/11", snapshot.join("model.onnx")).unwrap();
    symlink("../../../blobs/22", snapshot.join("model.onnx_data")).unwrap();
    assert_has_weight(&snapshot.join("model.onnx"), &[]);

    write_weight(&folder.join("elsewhere"), 0);
    std::fs::remove_file(blobs.join("22")).unwrap();
    symlink("../../elsewhere", blobs.join("22")).unwrap();
    assert_refused(&snapshot.join("model.onnx"), &["--allow-external-links"]);
    assert_has_weight(&snapshot.join("model.onnx"), &["--allow-external-links"]);
}

#[test]
fn untidy_graphs_run() {
    const NAME: &str = "*/ \"{}\"\n#include <é>\0";
    let model = Model::new(18);
    let (x, y) = (model.input(NAME, F32, "?,-1"), model.input("y", F32, "?"));
    let weight = model.constant(floats(&[10.0]));
    model.input(weight.0, F32, "1");
    let scaled = model.node("Mul", [model.op("Add", [x, y]), weight]).named(NAME).output();
    model.op("unknown.Unused", [x]);
    // The declared type and shape are stale.
    model.typed_output(scaled, I64, "7");
    model.output(y);
    model.output(weight);
    model.edit(|graph| {
        graph.node.reverse();
        graph.value_info.push(graph.output[0].clone());
        let weight = &mut graph.initializer[0];
        (weight.raw_data, weight.float_data) = (Vec::new(), vec![10.0]);
    });
    let inputs = [Tensor::f32(&[1, 2], &[1.0, 2.0]), floats(&[3.0, 4.0])];
    model.expect(
        &inputs,
        &[Tensor::f32(&[1, 2], &[40.0, 60.0]), floats(&[3.0, 4.0]), floats(&[10.0])],
    );
}

#[test]
fn sparse_initializers_have_flat_indices_or_one_for_each_axis() {
    let with_indices = |indices: Tensor| {
        let model = Model::new(18);
        model.output(model.op("Add", [model.input("x", F32, "1"), Value::named("sparse")]));
        let sparse = SparseTensorProto {
            values: Some(floats(&[10.0, 20.0]).proto("sparse")).into(),
            indices: Some(indices.proto("")).into(),
            dims: vec![2, 3],
            ..Default::default()
        };
        model.edit(|graph| graph.sparse_initializer.push(sparse));
        model
    };
    let expected = [Tensor::f32(&[2, 3], &[1.0, 11.0, 1.0, 1.0, 1.0, 21.0])];
    for indices in [integers(&[1, 5]), Tensor::i64(&[2, 2], &[0, 1, 1, 2])] {
        with_indices(indices).expect(&[floats(&[1.0])], &expected);
    }
    for indices in [integers(&[1, 6]), integers(&[-1, 5]), Tensor::i64(&[2, 2], &[0, 3, 1, 2])] {
        with_indices(indices).try_build(&[]).fails_with(&["invalid", "outside the shape"]);
    }
    with_indices(integers(&[1])).try_build(&[]).fails_with(&["invalid", "2 sparse values"]);
}

#[test]
fn the_highest_opset_of_a_domain_counts() {
    let folder = Folder::new();
    let path = folder.join("model.onnx");
    let mut proto = single(11, "Softmax", F32, "1,2,4", &[]).proto();
    let mut later = proto.opset_import[0].clone();
    (later.domain, later.version) = ("ai.onnx".into(), 13);
    proto.opset_import.push(later);
    save(&proto, &path);
    let filled = |value| vec![Tensor::filled(F32, &[1, 2, 4], value)];
    assert_eq!(run_file(&path, &filled(0.0), &[]).ok(), Some(filled(0.25)));
}

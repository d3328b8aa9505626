//! What a model says about itself, from the ONNX file to `inspect` and the loader.

use migx_loader::Bundle;
use migx_tests::prelude::*;
use onnx_protobuf::StringStringEntryProto;
use serde_json::json;

/// The model of tests/bundles/version-2/metadata, with the key "labels" twice.
pub fn described() -> Model {
    let model = Model::new(18);
    model.output(model.op("Relu", [model.input("x", F32, "4")]));
    model.edit(|graph| graph.doc_string = "One node".into());
    model.edit_model(|model| {
        model.producer_name = "exporter".into();
        model.producer_version = "2.1".into();
        model.domain = "com.example".into();
        model.model_version = -7;
        model.doc_string = "Drops negatives".into();
        for (key, value) in [("labels", "old"), ("author", ""), ("labels", "cat\n犬")] {
            let (key, value) = (key.into(), value.into());
            model.metadata_props.push(StringStringEntryProto { key, value, ..Default::default() });
        }
    });
    model
}

#[test]
fn a_new_and_a_stored_bundle_keep_all_of_it() {
    let built = described().build(&[]);
    let stored = tools::repository().join("tests/bundles/version-2/metadata/model.migx");
    for path in [&built.bundle, &stored] {
        let inspect = || {
            let mut command = Device::chosen().command();
            command.arg("inspect").arg(path);
            command
        };
        let report = inspect().arg("--json").outcome().json();
        let expected = json!({
            "producer_name": "exporter",
            "producer_version": "2.1",
            "domain": "com.example",
            "version": -7,
            "description": "Drops negatives",
            "graph_name": "test",
            "graph_description": "One node",
            "properties": {"author": "", "labels": "cat\n犬"},
        });
        assert_eq!(report["metadata"], expected);
        assert_eq!(report["format_version"], 1, "the first loader must still run it");
        let page = inspect().outcome().succeeds().stdout;
        assert!(page.contains("exporter 2.1") && page.contains("cat\\n犬"), "{page}");

        let bundle = Bundle::open(path).unwrap();
        assert_eq!(bundle.metadata().property("labels"), Some("cat\n犬"));
        assert_eq!(bundle.metadata().property("label"), None);
    }
}

#[test]
fn a_description_in_another_encoding_is_no_reason_to_refuse_a_model() {
    let mut model = onnx_protobuf::Message::write_to_bytes(&described().proto()).unwrap();
    // `doc_string` again, in Latin-1.
    model.extend(b"\x32\x04caf\xe9");
    let bundle = migx_aot::compile(&model, &Default::default()).unwrap();
    assert_eq!(Bundle::from_bytes(&bundle).unwrap().metadata().description, "caf\u{fffd}");
}

from pathlib import Path

import migx

STORED = Path(__file__).parents[3] / "tests/bundles"


def test_a_session_has_the_models_metadata():
    session = migx.Session(STORED / "version-2/metadata/model.migx")
    assert session.metadata == migx.Metadata(
        producer_name="exporter",
        producer_version="2.1",
        domain="com.example",
        version=-7,
        description="Drops negatives",
        graph_name="test",
        graph_description="One node",
        properties={"author": "", "labels": "cat\n犬"},
    )


def test_a_bundle_without_any_has_empty_metadata():
    metadata = migx.Session(STORED / "version-1/static/model.migx").metadata
    assert (metadata.producer_name, metadata.properties) == ("", {})

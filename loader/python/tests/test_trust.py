"""Signatures, on the stored bundle that has one."""

import shutil
from pathlib import Path

import migx
import pytest

STORED = Path(__file__).parents[3] / "tests/bundles"
KEY = STORED / "version-2/key.pub"
SIGNATURE = (STORED / "version-2/static.migx.sig").read_text()


@pytest.fixture
def signed(tmp_path):
    (tmp_path / "model.migx.sig").write_text(SIGNATURE)
    return Path(shutil.copy(STORED / "version-1/static/model.migx", tmp_path))


def refusal(bundle, **options):
    with pytest.raises(migx.Error) as caught:
        migx.Session(bundle, **options)
    return caught.value.kind


def test_a_signed_bundle_opens(signed):
    digest = migx.Session(signed).digest
    assert migx.Session(signed, trust=KEY).digest == digest
    from_bytes = migx.Session(signed.read_bytes(), trust=[KEY], signature=SIGNATURE)
    assert from_bytes.digest == digest


def test_all_else_is_refused(signed, bundle):
    assert refusal(bundle, trust=str(KEY)) == "untrusted"
    assert refusal(bundle, trust=KEY, signature=SIGNATURE) == "untrusted"
    assert refusal(signed.read_bytes(), trust=KEY) == "untrusted"
    assert refusal(signed, trust=[]) == "argument"
    assert refusal(signed, signature=SIGNATURE) == "argument"
    assert refusal(signed, trust=signed.with_name("absent.pub")) == "io"

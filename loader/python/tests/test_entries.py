"""Entries, on the stored bundle whose `model` doubles numbers and whose `sum` adds them up."""

from pathlib import Path

import migx
import numpy as np
import pytest

BUNDLE = Path(__file__).parents[3] / "tests/bundles/version-2/entries/model.migx"


def test_one_entry_takes_what_another_left_on_the_device():
    first, second = migx.Session(BUNDLE), migx.Session(BUNDLE, entry="sum")
    assert first.entries == [first.entry, second.entry] == ["model", "sum"]
    (doubled,) = first.run_on_device(None, {"x": np.float32([1, 2, 3, 4])})
    (total,) = second.run(None, {"doubled": doubled})
    assert total.item() == 20


def test_a_missing_entry_is_refused_with_the_names():
    with pytest.raises(migx.ArgumentError, match='no entry "third".*"model", "sum"'):
        migx.Session(BUNDLE, entry="third")

from pathlib import Path

import pytest

SMALL_CNN = Path(__file__).parents[2] / "instances/models/small_cnn.tflite"


@pytest.fixture
def small_cnn():
    pytest.importorskip("tflite")
    return SMALL_CNN


@pytest.fixture
def saved(tmp_path):
    """Write a model's bytes to a file."""

    def save(data, name="model.tflite"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save

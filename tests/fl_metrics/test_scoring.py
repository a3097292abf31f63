"""What onnxruntime must not do on the side."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from fl_metrics.horizontal.models import Perceptron
from fl_metrics.scoring import open_session
from infra.errors import PeerError

GRAPH = Perceptron(1, 1).graph(np.zeros(2))
FILE = helper.make_model(
    GRAPH, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
).SerializeToString()


def test_onnxruntime_keeps_no_device_id_and_no_events_to_upload(tmp_path):
    program = f"from fl_metrics.scoring import open_session; open_session({FILE!r})"
    subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env={"HOME": str(tmp_path)},
        check=True,
    )
    assert [*tmp_path.iterdir()] == []


def test_a_damaged_file_prints_nothing(capsys):
    with pytest.raises(PeerError, match="not a valid ONNX model"):
        open_session(FILE.replace(b"Gemm", b"Gem\xff"))
    assert capsys.readouterr().out == ""

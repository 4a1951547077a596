"""External data, C output and corrupt files."""

import contextlib
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest

import memplan
from memplan import InputError
from memplan.cli._app import main

onnx = pytest.importorskip("onnx")

WEIGHTS = np.random.default_rng(0).normal(size=(6, 5)).astype("float32")
NIBBLES = np.array([1, -2, 3, -4, 5]).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
PROGRAM = """
#include <stdio.h>
#include "net.h"
int main(void) {
    const unsigned char *data;
    size_t size, i;
    int id;
    for (id = 0; (data = plan_lookup(id, &size)); id++, puts(""))
        for (i = 0; i < size; i++) printf("%02x", data[i]);
    return NET_BUFFER_TWIN_OFFSET != NET_BUFFER_W_OFFSET || NET_BUFFER_Y_SIZE != 48;
}
""".replace("plan_lookup", "net_lookup_param")


def weighted():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
    g (float[12] x, float scale) => (float[?, ?] y) {
        rows = Reshape(x, shape)
        turned = Transpose(w)
        a = MatMul(rows, w)
        b = MatMul(a, turned)
        c = MatMul(b, twin)
        bias = DequantizeLinear(nibbles, scale)
        y = Add(c, bias)
    }""")
    arrays = {"shape": np.array([2, 6]), "w": WEIGHTS, "twin": WEIGHTS, "nibbles": NIBBLES}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in arrays.items())
    return model


def with_external_data(saved):
    return saved(weighted(), save_as_external_data=True, all_tensors_to_one_file=False, size_threshold=0)


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return subprocess.CompletedProcess(arguments, stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
def test_c_output_links_stored_computed_and_packed_weights(command, saved, tmp_path):
    done = command("solve", with_external_data(saved), "-o", tmp_path / "net.h")
    assert done.returncode == 0, done.stderr
    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run(
        ["gcc", "-std=c99", "-Wall", "-Wextra", "-Werror", "main.c", "net.c"], cwd=tmp_path, check=True
    )
    expected = [array.tobytes().hex() for array in (np.array([2, 6], "<i8"), WEIGHTS, WEIGHTS.T, WEIGHTS)]
    assert subprocess.check_output([tmp_path / "a.out"], text=True).split() == [*expected, "e1c305"]


@pytest.mark.parametrize(("asked", "other"), [("net.h", "net.c"), ("net.c", "net.h")])
def test_the_message_names_both_files_that_are_written(asked, other, command, saved, tmp_path):
    done = command("solve", saved(weighted()), "-o", tmp_path / asked)
    assert f"{tmp_path / asked} and {tmp_path / other}\n" in done.stdout
    assert {each.name for each in tmp_path.iterdir()} == {"model.onnx", asked, other}


@pytest.mark.filterwarnings("default::memplan.MemplanWarning")
def test_weights_too_large_for_c_source_leave_the_header_alone(command, saved, tmp_path):
    path = saved("""g (float[1, 65536] x) => (y) <int64[2] shape = {65536, 65536}> {
        w = ConstantOfShape(shape)
        y = MatMul(x, w)
    }""")
    done = command("solve", path, "-o", tmp_path / "net.h")
    assert (done.returncode, "only the header is written" in " ".join(done.stderr.split())) == (0, True)
    assert "net.c" not in done.stdout
    assert command("solve", path, "-o", tmp_path / "other.c").returncode == 2
    assert {each.name for each in tmp_path.iterdir()} == {"model.onnx", "net.h"}


def test_the_report_gives_the_weights_and_says_that_they_are_outside_the_pool(command, saved):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[1, 128] x) => (y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((128, 128), "float32"), "w"))
    done = command("solve", saved(model), "--capacity", 32768)
    assert (done.returncode, "65,536 bytes, outside the pool" in done.stdout) == (0, True)


def test_planning_needs_the_small_external_tensors_but_not_the_weights(saved, tmp_path):
    path = with_external_data(saved)
    (tmp_path / "w").unlink()
    assert {b.name: b.size for b in memplan.read(path).buffers}["y"] == 48
    (tmp_path / "shape").unlink()
    with pytest.raises(InputError, match="cannot read the external data of tensor 'shape'"):
        memplan.read(path)


@pytest.mark.parametrize("location", ["../outside.bin", "{root}/outside.bin", "link.bin", "up/outside.bin"])
def test_external_data_stays_inside_the_models_folder(tmp_path, location):
    (tmp_path / "outside.bin").write_bytes(WEIGHTS.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "up").symlink_to(tmp_path)
    model = weighted()
    tensor = model.graph.initializer[1]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location.format(root=tmp_path))
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=r"tensor 'w' .* outside the model's folder"):
        memplan.read(folder / "m.onnx")


def test_a_missing_extra_says_what_to_install(command, saved, monkeypatch):
    path = saved(weighted())
    monkeypatch.setitem(sys.modules, "onnx", None)
    done = command("solve", path)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert 'pip install ".[onnx]"' in " ".join(done.stderr.split())


def test_a_file_cut_at_any_byte_is_refused(tmp_path):
    data = weighted().SerializeToString()
    for end in range(len(data)):
        (tmp_path / "cut.onnx").write_bytes(data[:end])
        with pytest.raises(InputError, match=r"cut\.onnx: not an ONNX model, or truncated or corrupt"):
            memplan.read(tmp_path / "cut.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(t)  t = Neg(x)", "'t' is read before anything makes it"),
        ("t = Neg(x)", "'y' is read before anything makes it"),
        ("y = Neg(x)  y = Abs(x)", "'y' is defined twice"),
        ("y = Concat <axis = 7> (x, x)", "shape inference failed.*axis"),
    ],
)
def test_a_malformed_graph_gets_one_message(saved, body, message):
    with pytest.raises(InputError, match=message):
        memplan.read(saved(f"g (float[4] x) => (float[?] y) {{ {body} }}"))


def test_a_name_that_is_not_text_is_refused(tmp_path):
    (tmp_path / "m.onnx").write_bytes(weighted().SerializeToString().replace(b"rows", b"r\xffws"))
    with pytest.raises(InputError, match="not UTF-8"):
        memplan.read(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("first", "message"), [("Neg(a)", "the limit is 1,000,000"), ("custom.F9(a)", "themselves")]
)
def test_functions_that_expand_without_end_are_refused(saved, first, message):
    head = '<domain: "custom", opset_import: ["": 21, "custom": 1]>'
    bodies = [f"b = {first}", *(f"t = custom.F{i}(a)  b = custom.F{i}(t)" for i in range(40))]
    functions = "".join(f"{head} F{i} (a) => (b) {{ {body} }}" for i, body in enumerate(bodies))
    with pytest.raises(InputError, match=message):
        memplan.read(saved("g (float[4] x) => (y) { y = custom.F40(x) }" + functions))


@pytest.mark.parametrize("runs", [150, pytest.param(1500, marks=pytest.mark.slow)])
def test_a_file_with_random_bytes_changed_is_read_or_refused_but_never_crashes(tmp_path, runs):
    chance, read, original = random.Random(0), 0, weighted().SerializeToString()
    for _ in range(runs):
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.randrange(chance.choice([9, 256]))
        (tmp_path / "m.onnx").write_bytes(data)
        with contextlib.suppress(InputError):
            read += bool(memplan.read(tmp_path / "m.onnx").buffers)
    assert 0 < read < runs

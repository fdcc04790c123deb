"""Files that PyTorch wrote and someone then changed. Their code only makes a folder, to show whether it ran."""

import io
import json
import os
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import boardrun
from support.torch_modules import nn, saved, torch

pytestmark = pytest.mark.long
GRAPH = "models/model.json"
WEIGHTS = "data/weights/model_weights_config.json"


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def pickled(mark):
    content = io.BytesIO()
    torch.save(MakesFolder(mark), content)
    return content.getvalue()


def code(mark):
    return f"__import__('os').mkdir({str(mark)!r})"


def in_example(files, mark):
    files["data/sample_inputs/model.pt"] = pickled(mark)


def in_guard(files, mark):
    files[GRAPH]["guards_code"] = [code(mark)]


def in_weight(files, mark):
    weight = files[WEIGHTS]["config"]["weight"]
    weight["use_pickle"] = True
    files[f"data/weights/{weight['path_name']}"] = pickled(mark)


def in_size(files, mark):
    files[GRAPH]["graph_module"]["graph"]["tensor_values"]["input"]["sizes"][0]["as_expr"]["expr_str"] = code(mark)


def changed(folder, change):
    torch.manual_seed(0)
    module = nn.Linear(4, 2)
    path = saved(folder, module, torch.ones(3, 4), dynamic=({0: torch.export.Dim("batch")},))
    with zipfile.ZipFile(path) as archive:
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    files |= {name: json.loads(files[name]) for name in (GRAPH, WEIGHTS)}
    change(files)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(f"net/{name}", json.dumps(content) if isinstance(content, dict) else content)
    return module, path


@pytest.mark.parametrize(
    ("plant", "refusal"),
    [(in_example, ""), (in_guard, ""), (in_weight, '"weight" is pickled'), (in_size, "could run as code")],
)
def test_code_that_pytorch_runs_does_not_run(local_device, tmp_path, plant, refusal):
    mark = tmp_path / "ran"
    _, path = changed(tmp_path, lambda files: plant(files, mark))
    if refusal:
        with pytest.raises(boardrun.ModelError, match=refusal):
            local_device.load(path)
    else:
        assert local_device.load(path).verify()
    assert not mark.exists()
    with suppress(Exception):
        torch.export.load(path).module()(torch.ones(3, 4))
    assert mark.exists()


def test_a_module_that_was_exported_on_a_gpu_runs(local_device, tmp_path):
    def move(files):
        for name in (GRAPH, WEIGHTS):
            files[name] = json.loads(json.dumps(files[name]).replace('"cpu", "index": null', '"cuda", "index": 0'))
            assert "cuda" in str(files[name])

    module, path = changed(tmp_path, move)
    x = torch.randn(5, 4)
    np.testing.assert_allclose(local_device.load(path).run(x.numpy()).outputs[0], module(x).detach(), atol=1e-6)


def of_a_newer_release(files):
    files[GRAPH]["torch_version"] = "2.99.0"
    files[GRAPH]["graph_module"]["graph"]["nodes"][0]["target"] = "torch.ops.aten.newer_linear.default"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (of_a_newer_release, "from PyTorch 2.99.0"),
        (lambda files: files.update({"data/weights/weight_0": b""}), '"weight" has no values'),
        (lambda files: files.update({"data/weights/weight_0": bytes(8)}), "damaged.*does not fit its bytes"),
    ],
)
def test_a_graph_or_a_weight_that_cannot_be_read_is_refused(local_device, tmp_path, change, words):
    with pytest.raises(boardrun.ModelError, match=words):
        local_device.load(changed(tmp_path, change)[1])


def test_a_flipped_bit_in_a_weight_is_noticed(local_device, tmp_path):
    module = nn.Linear(4, 2)
    path = saved(tmp_path, module, torch.ones(3, 4))
    content = bytearray(path.read_bytes())
    content[content.index(module.weight.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(boardrun.ModelError, match=r"damaged.*Bad CRC"):
        local_device.load(path)

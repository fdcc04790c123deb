"""Exported programs in every command. The expected values come from the modules that they were exported from."""

import json
import subprocess
from collections import namedtuple

import numpy as np
import pytest

import boardrun
from boardrun.compiler import build, sources
from support import require_core_emulators
from support.commands import BOARDRUN, cli
from support.shelf import write_suite
from support.torch_modules import Module, import_transformers, nn, plant_wrong_tanh, residual_network, saved, torch

pytestmark = pytest.mark.long
Dim = torch.export.Dim


def assert_same(result, *expected):
    assert len(result.outputs) == len(expected)
    for found, wanted in zip(result.outputs, expected, strict=True):
        np.testing.assert_allclose(found, torch.as_tensor(wanted).detach().numpy(), atol=1e-5, strict=True)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("network"), residual_network(), torch.zeros(1, 4, 6, 6))


def test_a_module_runs_and_is_checked_without_chatter(network, tmp_path):
    x = torch.randn(1, 4, 6, 6)
    np.save(tmp_path / "x.npy", x.numpy())
    command = [BOARDRUN, "run", network, "-d", "local", "--input=@x.npy", "--output=@y.npy"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), residual_network()(x).detach(), atol=1e-5)
    assert "checked against PyTorch" in done.stderr
    assert not any(word in done.stdout + done.stderr for word in ("torch.onnx", "torchvision", "Warning"))


def test_a_second_load_converts_nothing(local_device, network, monkeypatch):
    first = local_device.load(network)
    for module in (build, sources):
        monkeypatch.setattr(module, "call_tool", lambda *arguments: pytest.fail("it started a converter"))
    assert local_device.load(network).compiled.sha256 == first.compiled.sha256


def test_the_other_commands_take_it_on_an_emulated_core(network, tmp_path):
    require_core_emulators()
    on_core = network, "-d", "qemu:cortex-m4"
    assert "passed against PyTorch" in cli("verify", *on_core).output
    assert "forward(x: float32[1, 4, 6, 6]) -> (output: float32[1, 3])" in cli("info", *on_core).output
    profile = cli("profile", *on_core).output
    assert all(name in profile for name in ("layer1.0.conv1", "layer1.1.conv1", "fc"))
    assert json.loads(cli("bench", *on_core, "--json").stdout)["cases"][0]["function"] == "forward"
    cli("compile", *on_core, "-o", tmp_path / "net.vmfb")
    suite = write_suite(tmp_path / "suite.toml", [{"name": "net", "model": network}], devices=["qemu:cortex-m4"])
    cli("suite", suite, "--out", tmp_path / "out")


def test_a_fault_of_the_conversion_is_found_at_its_layer(local_device, network, monkeypatch, tmp_path):
    plant_wrong_tanh(monkeypatch, tmp_path)
    monkeypatch.setenv("BOARDRUN_SEARCH_SECONDS", "500")
    model = local_device.load(network)
    with pytest.raises(boardrun.MismatchError, match="differs from PyTorch"):
        model.run(torch.randn(1, 4, 6, 6).numpy())
    found = model.verify(reproducer=tmp_path / "fault")
    assert found.passed is False
    assert (found.layer.name, found.layer.operator) == ("layer1.1.act", "tanh")
    reproducer = torch.export.load(tmp_path / "fault" / "model.pt2")
    assert [node.target for node in reproducer.graph.nodes if node.op == "call_function"] == [
        torch.ops.aten.tanh.default
    ]


def test_a_fault_that_only_later_calls_show_is_found(local_device, monkeypatch, tmp_path):
    def forward(self, x):
        y = x + self.last
        self.last.copy_(self.squash(y))
        return y

    plant_wrong_tanh(monkeypatch, tmp_path)
    monkeypatch.setenv("BOARDRUN_SEARCH_SECONDS", "500")
    module = Module(forward, last=torch.zeros(8), squash=nn.Tanh())
    found = local_device.load(saved(tmp_path, module, torch.ones(2, 8)[0])).verify()
    assert (found.passed, found.layer.name) == (False, "squash")
    assert "a later one" in found.note


Pair = namedtuple("Pair", "low high")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


class Nested(nn.Module):
    def forward(self, x, scale, extras, unused=None, *, bias, mode, count):
        with torch.no_grad():
            y = x * scale + bias + extras["gain"].sum()
        y = y.relu() if mode == "relu" else y
        return {"scores": y * count, "range": Pair(y.min(), y.max()), "more": [None, 3, x.shape[0], x]}


def test_nested_keyword_and_plain_arguments(local_device, tmp_path):
    rows = Dim("rows", min=3, max=9)
    dynamic = dict.fromkeys(("scale", "unused", "bias", "mode"))
    dynamic |= {"x": {0: rows}, "extras": {"gain": {0: 2 * rows + 1}}, "count": Dim.DYNAMIC}
    example = torch.ones(4, 2), 1.5, {"gain": torch.ones(9)}, None
    keywords = {"bias": torch.ones(2), "mode": "relu", "count": 5}
    path = saved(tmp_path, Nested(), *example, keywords=keywords, dynamic=dynamic)

    model = local_device.load(path)
    assert [each.name for each in model.signature().inputs] == ["x", "extras_gain", "bias", "count"]
    names = [each.name for each in model.signature().outputs]
    assert names == ["scores", "range_low", "range_high", "more_1", "more_2", "more_3"]

    def call(model, rows, gains):
        x, gain, bias = torch.randn(rows, 2), torch.randn(gains), torch.randn(2)
        found = model.run(x.numpy(), gain.numpy(), bias.numpy(), np.int64(7))
        wanted = Nested()(x, 1.5, {"gain": gain}, bias=bias, mode="relu", count=7)
        assert_same(found, wanted["scores"], *wanted["range"], *wanted["more"][1:])

    call(model, 3, 7)
    call(model, 9, 19)
    for rows, gains, broken in [(2, 5, "x.0 >= 3"), (10, 21, "x.0 <= 9"), (4, 8, "extras_gain.0 == ")]:
        with pytest.raises(boardrun.ModelError, match=f"expected sizes with {broken}"):
            call(model, rows, gains)
    assert model.verify()
    call(local_device.load(path, dims={"x.0": 5}), 5, 11)
    with pytest.raises(boardrun.ModelError, match=r"x.0 <= 9, as the program was exported, got x.0 = 12"):
        local_device.load(path, dims={"x.0": 12})


def test_sizes_that_would_take_another_path_through_the_module_are_refused(local_device, tmp_path):
    module = Module(lambda self, x: x * 2 if x.shape[0] % 2 == 0 else x * 3)
    model = local_device.load(saved(tmp_path, module, torch.ones(6), dynamic=({0: Dim.AUTO},)), verify=False)
    assert_same(model.run(np.ones(8, np.float32)), module(torch.ones(8)))
    with pytest.raises(boardrun.ModelError, match=r"expected sizes with x\.0 % 2 == 0"):
        model.run(np.ones(7, np.float32))


def test_a_size_that_the_conversion_builds_in_gives_no_wrong_answer(local_device, tmp_path):
    pool = nn.AdaptiveAvgPool2d(2)
    path = saved(tmp_path, pool, torch.ones(1, 2, 8, 8), dynamic=({2: Dim.AUTO, 3: Dim.AUTO},))
    x = torch.randn(1, 2, 10, 10)
    with pytest.raises(boardrun.ModelError, match="which PyTorch's conversion to ONNX assumes"):
        local_device.load(path, verify=False).run(x.numpy())
    assert_same(local_device.load(path, dims={"input.2": 10, "input.3": 10}).run(x.numpy()), pool(x))


def test_an_example_with_its_channels_last_serves_any_input(local_device, tmp_path):
    module = Module(lambda self, x: x.permute(0, 2, 3, 1).view(1, -1) * 2)
    x = torch.randn(1, 3, 4, 4).to(memory_format=torch.channels_last)
    model = local_device.load(saved(tmp_path, module, x))
    assert_same(model.run(x.contiguous().numpy()), module(x))
    assert model.verify()


def test_a_recurrent_layer(local_device, tmp_path):
    lstm = nn.LSTM(4, 6, num_layers=2, dropout=0.5, batch_first=True).eval()
    x = torch.randn(2, 5, 4)
    outputs, state = lstm(x)
    model = local_device.load(saved(tmp_path, lstm, x))
    assert_same(model.run(x.numpy()), outputs, *state)
    assert model.verify()


def test_a_transformer_with_dynamic_sizes(local_device, tmp_path, monkeypatch):
    transformers = import_transformers(monkeypatch)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=50, max_position_embeddings=24, **sizes)).eval()

    def inputs(*shape):
        mask = torch.ones(shape, dtype=torch.int64)
        mask[:, -1] = 0
        return {"input_ids": torch.randint(50, shape), "attention_mask": mask}

    axes = {0: Dim("batch"), 1: Dim("tokens", max=24)}
    model = local_device.load(saved(tmp_path, bert, keywords=inputs(2, 7), dynamic=dict.fromkeys(inputs(2, 7), axes)))
    assert [each.name for each in model.signature().outputs] == ["last_hidden_state", "pooler_output"]
    for given in (inputs(1, 24), inputs(3, 2)):
        assert_same(model.run(*(each.numpy() for each in given.values())), *bert(**given).values())
    assert model.verify()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: torch.linalg.qr(x)[0], 'PyTorch cannot convert linalg_qr in "head.0" to ONNX'),
        (torch.linalg.det, 'because of these layers:\n  Det in "head.0"'),
    ],
)
def test_a_refusal_names_the_layer(local_device, tmp_path, function, words):
    module = Module(lambda self, x: self.head(x + 1), head=nn.Sequential(Module(lambda self, x: function(x))))
    with pytest.raises(boardrun.ModelError, match=words) as raised:
        local_device.load(saved(tmp_path, module, torch.ones(6, 6)))
    assert "torchvision" not in str(raised.value)


def test_a_failed_call_names_the_layer(local_device, tmp_path):
    module = Module(lambda self, x: self.words(x), words=nn.Embedding(10, 4))
    model = local_device.load(saved(tmp_path, module, torch.tensor([1, 2])))
    with pytest.raises(boardrun.InputError, match='in "words"'):
        model.run(np.array([1, 10]))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Dropout(),
        nn.Dropout1d(),
        nn.BatchNorm1d(4),
        nn.InstanceNorm1d(4, track_running_stats=True),
        nn.RReLU(),
        nn.LSTM(4, 4, num_layers=2, dropout=0.1),
        Module(lambda self, x: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.1)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_training_mode_is_refused(local_device, tmp_path, layer):
    module = Module(lambda self, x: self.inner(x), inner=layer)
    with pytest.raises(boardrun.ModelError, match=r'training mode \(\w+ in "inner.*call model.eval\(\)'):
        local_device.load(saved(tmp_path, module, torch.ones(2, 4, 4)))


def test_random_numbers_are_drawn_anew_and_never_pass(local_device, tmp_path):
    module = Module(lambda self, x: (x + torch.randn_like(x), x + torch.randn_like(x)))
    model = local_device.load(saved(tmp_path, module, torch.ones(4096)))
    draws = [each for _ in range(2) for each in model.run(np.zeros(4096, np.float32)).outputs]
    np.testing.assert_allclose(np.cov(draws), np.eye(4), atol=0.1)
    found = model.verify()
    assert found.passed is None and "random numbers (randn_like)" in found.note


@pytest.mark.parametrize(
    "save",
    [
        lambda module, path: torch.save(module.state_dict(), path),
        torch.save,
        lambda module, path: torch.jit.save(torch.jit.script(module), path),
    ],
    ids=["weights", "module", "TorchScript"],
)
def test_the_advice_for_another_file_of_pytorchs_works(local_device, tmp_path, monkeypatch, save):
    monkeypatch.chdir(tmp_path)
    module = nn.Linear(4, 2)
    x = torch.randn(1, 4)
    save(module, "net.pt")
    with pytest.raises(boardrun.ModelError) as raised:
        local_device.load("net.pt")
    _, *lines = str(raised.value).splitlines()
    exec("\n".join(map(str.strip, lines)), {"torch": torch, "YourModel": lambda: nn.Linear(4, 2), "example_input": x})
    assert torch.equal(torch.export.load("model.pt2").module()(x), module(x))


def test_a_program_with_another_suffix_is_to_be_renamed(local_device, tmp_path):
    path = saved(tmp_path, nn.ReLU(), torch.ones(2)).rename(tmp_path / "net.pt")
    with pytest.raises(boardrun.ModelError, match=r"rename it so that its name ends in \.pt2"):
        local_device.load(path)

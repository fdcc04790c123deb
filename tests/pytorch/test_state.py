"""What a module updates in place lasts from call to call, as it does in PyTorch."""

import copy
import subprocess

import numpy as np
import pytest

import boardrun
from support import require_core_emulators, require_program
from support.exports import ctest
from support.torch_modules import Module, import_transformers, nn, plant_wrong_tanh, saved, torch

pytestmark = pytest.mark.long


def accumulate(self, x):
    self.total += x
    return self.total


class Streaming(nn.Module):
    """It updates a window, a cache, a counter, a flag, a shift register and a parameter."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(2, 2, 3)
        self.register_buffer("window", torch.zeros(1, 2, 2))
        self.register_buffer("cache", torch.zeros(16, 2), persistent=False)
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("is_odd", torch.tensor(False))
        self.register_buffer("newer", torch.ones(2))
        self.register_buffer("older", torch.full((2,), 2.0))
        self.register_buffer("constant", torch.tensor([3.0, 4.0]))
        self.gain = nn.Parameter(torch.ones(3), requires_grad=False)

    def forward(self, x):
        joined = torch.cat([self.window, x], -1)
        self.window = joined[..., -2:]
        y = self.conv(joined).mean(-1)
        self.cache[self.steps.view(1)] = y
        self.steps += 1
        self.is_odd.logical_not_()
        oldest = self.older * self.constant
        self.older.copy_(self.newer)
        self.newer.copy_(y[0])
        self.gain[1:] *= 2
        return self.cache.sum(0), self.steps, self.is_odd, oldest, self.gain


def test_a_buffer_is_the_state_until_a_reset(local_device, tmp_path):
    model = local_device.load(saved(tmp_path, Module(accumulate, total=torch.zeros(1)), torch.ones(1)))
    two = np.array([2], np.float32)
    assert [model.run(two).outputs[0].item() for _ in range(3)] == [2, 4, 6]
    model.reset()
    assert model.run(two).outputs[0].item() == 2


@pytest.mark.parametrize(("address", "is_functional"), [("local", False), ("local", True), ("qemu:riscv32", False)])
def test_each_kind_of_update_follows_the_module(tmp_path, address, is_functional):
    if address != "local":
        require_core_emulators()
    torch.manual_seed(0)
    module = Streaming().eval()
    path = saved(tmp_path, copy.deepcopy(module), torch.ones(1, 2, 4), is_functional=is_functional)
    with boardrun.connect(address) as device, torch.no_grad():
        model = device.load(path, verify=False)
        for x in torch.randn(5, 1, 2, 4):
            for found, wanted in zip(model.run(x.numpy()).outputs, module(x), strict=True):
                np.testing.assert_allclose(found, wanted.numpy(), atol=1e-5, strict=True)
        found = model.verify()
    assert found.passed and found.calls > 1


def test_a_module_with_state_is_verified_at_sizes_that_it_allows(local_device, tmp_path):
    module = Module(lambda self, x: accumulate(self, x.sum(0)), total=torch.zeros(2))
    path = saved(tmp_path, module, torch.ones(5, 2), dynamic=({0: torch.export.Dim("rows", min=4)},))
    assert local_device.load(path).verify()


def test_the_exported_c_keeps_the_state(tmp_path):
    path = saved(tmp_path, Module(accumulate, total=torch.zeros(1)), torch.ones(1))
    boardrun.compile(path, "local").export(tmp_path / "c", name="net")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "c/net.h"
        static _Alignas(NET_ARENA_ALIGNMENT) char arena[NET_ARENA_BYTES];
        int main(void) {
            for (int call = 0; call < 4; call++) {
                if (call % 3 == 0) net_init(arena);
                *(float *)net_input(arena, 0) = 2;
                if (net_run(arena)) return 1;
                printf("%g ", *(float *)net_output(arena, 0));
            }
        }""")
    subprocess.run([require_program("cc"), "main.c", "c/net.c", "-lm", "-o", "main"], cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "main"], text=True) == "2 4 6 2 "


def test_a_streaming_module_is_exported_for_a_microcontroller(tmp_path):
    require_core_emulators()
    path = saved(tmp_path, Streaming().eval(), torch.ones(1, 2, 4))
    ctest(boardrun.compile(path, "qemu:cortex-m4").export(tmp_path / "c").example)


class UpdatesItsInput(nn.Module):
    def forward(self, cache, x):
        before = cache.sum(0)
        cache[1] += x
        return before


@pytest.mark.parametrize("is_functional", [False, True])
def test_an_input_that_is_updated_must_be_mutable(local_device, tmp_path, is_functional):
    dynamic = {"cache": {0: torch.export.Dim.AUTO}, "x": None}
    example = torch.zeros(3, 2), torch.ones(2)
    model = local_device.load(
        saved(tmp_path, UpdatesItsInput(), *example, dynamic=dynamic, is_functional=is_functional)
    )
    zeros = np.zeros((4, 2), np.float32)
    x = np.array([1, 2], np.float32)
    with pytest.raises(boardrun.InputError, match="mutable"):
        model.run(zeros, x)
    cache = local_device.put(zeros, mutable=True)
    assert [model.run(cache, x).outputs[0].tolist() for _ in range(3)] == [[0, 0], [1, 2], [2, 4]]
    assert cache.numpy().tolist() == [[0, 0], [3, 6], [0, 0], [0, 0]]
    found = model.verify()
    assert found.passed and [(each.name, each.samples > 0) for each in found.outputs][1:] == [("cache (updated)", True)]


class FillsItsInput(nn.Module):
    """No output depends on what it writes."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x, cache):
        cache[1] = torch.tanh(x)
        self.calls += 1
        return x + self.calls


def test_a_fault_that_only_an_updated_input_shows_is_found(local_device, tmp_path, monkeypatch):
    path = saved(tmp_path, FillsItsInput(), torch.ones(4), torch.zeros(3, 4))
    plant_wrong_tanh(monkeypatch, tmp_path)
    monkeypatch.setenv("BOARDRUN_SEARCH_SECONDS", "500")
    found = local_device.load(path).verify()
    assert found.passed is False and found.layer, found.note
    assert found.layer.name == "tanh"


def test_an_update_of_shared_memory_is_refused(local_device, tmp_path):
    whole = torch.zeros(4)
    module = Module(lambda self, x: self.head.add_(x) + self.whole.sum(), whole=whole, head=whole[:2])
    with pytest.raises(boardrun.ModelError, match='updates "head", which shares its memory with "whole"'):
        local_device.load(saved(tmp_path, module, torch.ones(2)))


def test_transformers_static_cache_decodes_as_in_pytorch(local_device, tmp_path, monkeypatch):
    transformers = import_transformers(monkeypatch)
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).eval()
    llama.generation_config = transformers.GenerationConfig(use_cache=True, cache_implementation="static")
    tokens = torch.tensor([[3, 14, 15, 9, 26]])
    expected = llama(tokens).logits.detach().numpy()
    module = TorchExportableModuleWithStaticCache(llama, batch_size=1, max_cache_len=16)
    example = {"input_ids": torch.tensor([[1]]), "cache_position": torch.tensor([0])}
    model = local_device.load(saved(tmp_path, module, keywords=example))
    steps = [model.run(tokens[:, [at]].numpy(), np.array([at])).outputs[0] for at in range(5)]
    np.testing.assert_allclose(np.concatenate(steps, 1), expected, atol=1e-5)

"""A model with open sizes is verified on the module that `load` gives, at several sizes."""

import logging

import numpy as np
import pytest

import boardrun
from boardrun.compiler import build
from boardrun.compiler.subprocesses import CompilerRefusedError
from boardrun.formats.onnx.reader import declared_inputs
from boardrun.formats.onnx.reference import Framework
from boardrun.verification.samples import seeded_samples
from support.commands import cli
from support.decoder import write_decoder
from support.planting import plant

ROWS = np.ones((3, 8), np.float32)


def decoder_samples(tmp_path, **dims):
    path = write_decoder(tmp_path / "decoder.onnx")
    samples = seeded_samples(declared_inputs(path)["main"], Framework(path, "main").graph, dims, 1 << 30)
    return [sample.inputs for sample in samples]


@pytest.mark.parametrize("dims", [{}, {"past": 4}, {"new": 1}, {"total": 30}, {"batch": 3}])
def test_a_decoders_seeded_inputs_are_those_of_a_loop(tmp_path, dims):
    for tokens, mask, positions, keys, values in decoder_samples(tmp_path, **dims):
        batch, new = tokens.shape
        past = keys.shape[2]
        assert keys.shape == values.shape == (batch, 1, past, 8)
        assert mask.shape == (batch, past + new) and mask[:, 1:].all()
        assert positions.tolist() == [list(range(past, past + new))] * batch
        assert dims.items() <= {"batch": batch, "new": new, "past": past, "total": past + new}.items()


def test_they_have_prompts_and_single_tokens_in_batches_of_one_and_two(tmp_path):
    samples = decoder_samples(tmp_path)
    kinds = {(len(tokens), tokens.shape[1] > 1, keys.shape[2] > 0) for tokens, _, _, keys, _ in samples}
    assert kinds >= {(1, True, False), (1, False, True), (2, True, False), (2, False, True)}
    assert not all(mask.all() for _, mask, *_ in samples)


@pytest.mark.long
def test_a_decoder_passes_with_no_options(tmp_path):
    assert (
        "on 5 seeded samples and 3 outputs"
        in cli("verify", write_decoder(tmp_path / "d.onnx"), "--device=local").stdout
    )


@pytest.mark.long
@pytest.mark.parametrize("options", [[], ["--input=3x8xf32=1"]])
def test_the_command_finds_a_fault_of_the_dynamic_module_alone(chain, monkeypatch, options):
    right = build.compile_model
    plant(monkeypatch, "dense1")
    wrong = build.compile_model

    def compile_model(source, target, flags, signatures, shapes, *rest):
        return (right if shapes else wrong)(source, target, flags, signatures, shapes, *rest)

    monkeypatch.setattr(build, "compile_model", compile_model)
    assert "dense1" in cli("verify", chain(), "--device=local", *options, status=1).stdout
    cli("verify", chain(), "--device=local", "--dims=batch=3", *options)


@pytest.mark.long
def test_a_model_that_compiles_only_for_fixed_sizes_is_verified_for_those(chain, monkeypatch):
    original = build.compile_model

    def compile_model(source, target, flags, signatures, shapes, *rest):
        if not shapes:
            raise CompilerRefusedError("cannot compile it")
        return original(source, target, flags, signatures, shapes, *rest)

    monkeypatch.setattr(build, "compile_model", compile_model)
    assert "This is a module of fixed sizes" in cli("verify", chain(), "--device=local").stdout
    assert "cannot compile it" in cli("verify", chain(), "--device=local", "--dynamic", status=2).stderr


@pytest.mark.long
def test_a_data_set_says_which_module_it_verified(chain):
    np.savez("rows.npz", x=np.random.default_rng(0).normal(size=(4, 3, 8)).astype(np.float32))
    command = ["verify", chain(), "--device=local", "--data=rows.npz"]
    assert "add --dynamic" in cli(*command).stdout
    assert "add --dynamic" not in cli(*command, "--dynamic").stdout
    assert "[2, 8]" in cli(*command, "--dynamic", "--dims=batch=2", status=2).stderr


def test_dims_are_never_ignored(local_device, chain, caplog):
    model = local_device.load(chain(), dynamic=True, dims={"x.0": 3}, verify=False)
    assert model.benchmark(runs=1).conditions.inputs == ("float32[3, 8]",)
    assert model.benchmark(runs=1, dims={"batch": 2}).conditions.inputs == ("float32[2, 8]",)
    assert model.run(ROWS[:1]).outputs[0].shape == (1, 8)
    with pytest.raises(boardrun.InputError, match="got btach"):
        local_device.load(chain(), dynamic=True, dims={"btach": 3})
    with pytest.raises(boardrun.InputError, match="got btach"):
        model.verify(data=[ROWS], dims={"btach": 3})
    with pytest.raises(boardrun.InputError, match=r"expected float32\[2, 8\]"):
        model.verify(data=[ROWS], dims={"batch": 2})

    # Nor is a mutable tensor that nothing updates.
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            model.run(local_device.put(ROWS, mutable=True))
    assert caplog.text.count("keep_outputs=True") == 1

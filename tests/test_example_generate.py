import subprocess
import sys
from itertools import islice

import generate
import numpy as np
import onnxruntime
import psutil
import pytest

import boardrun
from boardrun.compiler import build
from support.agents import running_agent
from support.decoder import write_decoder
from support.relay import Relay

pytestmark = pytest.mark.slow

PROMPT = [3, 1, 4, 1, 5]
HEAD_SIZE = 512
TOKENS = 200


def greedy_in_onnxruntime(path, count):
    session = onnxruntime.InferenceSession(path)
    keys = values = np.zeros((1, 1, 0, HEAD_SIZE), np.float32)
    tokens = list(PROMPT)
    for _ in range(count):
        past = keys.shape[2]
        inputs = {"input_ids": [tokens[past:]], "position_ids": [list(range(past, len(tokens)))]}
        inputs |= {"attention_mask": [[1] * len(tokens)], "keys": keys, "values": values}
        scores, keys, values = session.run(None, inputs)
        tokens.append(int(scores[0, -1].argmax()))
    return tokens[len(PROMPT) :]


def test_the_cache_stays_on_the_device_and_is_freed_and_nothing_is_compiled_again(tmp_path, monkeypatch):
    path = write_decoder(tmp_path / "decoder.onnx", HEAD_SIZE)
    with (
        running_agent(tmp_path) as agent,
        Relay(agent.port) as relay,
        boardrun.connect(f"grpc://127.0.0.1:{relay.port}", token=agent.token) as device,
    ):

        def memory():
            return sum(each.memory_info().rss for each in (psutil.Process(agent.process.pid), *agent.workers()))

        tokens = generate.greedy_tokens(device.load(path), PROMPT)
        found = [next(tokens)]
        monkeypatch.setattr(build, "compile_model", lambda *_: pytest.fail("it compiled again"))
        bytes_before = relay.sent + relay.received
        memory_before = memory()
        found += islice(tokens, TOKENS - 1)
        moved = relay.sent + relay.received - bytes_before
        growth = memory() - memory_before

    assert found == greedy_in_onnxruntime(path, TOKENS)
    assert len(set(found)) > 2
    all_caches = sum(2 * 4 * HEAD_SIZE * past for past in range(TOKENS))  # 80 MB
    assert moved < all_caches / 100
    assert growth < all_caches / 4


@pytest.fixture
def transformers(monkeypatch):
    monkeypatch.setitem(sys.modules, "kernels", None)  # or it takes tests/kernels for its own package of that name
    return pytest.importorskip("transformers", minversion="5.27")


def greedy_in_pytorch(model, prompt, count):
    torch = pytest.importorskip("torch")
    given = torch.tensor([prompt])
    return model.generate(given, attention_mask=torch.ones_like(given), max_new_tokens=count, do_sample=False)[
        0
    ].tolist()


@pytest.mark.long
@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen2", "gemma"])
def test_stock_exports_with_seeded_weights(local_device, tmp_path, transformers, family):
    sizes = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    if family != "gpt2":
        sizes |= {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(family, initializer_range=0.5, eos_token_id=None, **sizes)
    source = transformers.AutoModelForCausalLM.from_config(config).eval()
    model = local_device.load(generate.export(source, tmp_path))
    found = model.verify()
    assert (found.passed, found.samples) == (True, 5)
    assert PROMPT + list(islice(generate.greedy_tokens(model, PROMPT), 20)) == greedy_in_pytorch(source, PROMPT, 20)


GREEDY_TEXT = """
import sys
from transformers import AutoModelForCausalLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
(tokens,) = model.generate(**tokenizer(sys.argv[1], return_tensors="pt"), max_new_tokens=24, do_sample=False)
print(tokenizer.decode(tokens))
"""


@pytest.mark.long
@pytest.mark.timeout(1800)
@pytest.mark.usefixtures("transformers")
def test_the_example_prints_the_text_that_pytorch_generates(tmp_path):
    def printed_by(*arguments):
        return subprocess.check_output([sys.executable, *arguments], text=True, cwd=tmp_path)

    prompt = "The best way to test a small computer is"
    expected = printed_by("-c", GREEDY_TEXT, prompt)
    printed = printed_by(generate.__file__, "--device=local", f"--prompt={prompt}", "--tokens=24")
    assert printed.startswith(expected)
    assert "tokens a second over the 23 after the first" in printed.removeprefix(expected)
    print(printed)

"""Compares the first call of each function with the model's own framework, on the host."""

import hashlib
import shlex
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from boardrun.client.inputs import Input, as_arrays
from boardrun.client.measurements import Origin
from boardrun.client.memory import DeviceTensor
from boardrun.client.source import Source
from boardrun.links.address import Address
from boardrun.results.verification import MismatchError
from boardrun.tensors import npz
from boardrun.tensors.arrays import Array, to_bytes, type_of
from boardrun.util.cache import cached, is_cached
from boardrun.util.notices import log
from boardrun.verification.reference import NoReferenceError, has_framework, open_reference
from boardrun.verification.verifying import describe_difference, is_blank
from boardrun_proto import vmfb
from boardrun_proto.errors import Error
from boardrun_proto.signature import Signature
from boardrun_proto.vmfb.stamps import STATELESS_STAMP

_MOST_FETCHES = 3  # of device tensors, in the hope of a call that is not weak
_RULES_VERSION = 2  # raise it when a stricter check should no longer trust earlier passes
Check = Callable[[Sequence[Input]], None]
Shapes = tuple[tuple[int, ...], ...]


class FirstCalls:
    """Any thread may use it.

    A weak call hides most faults: one on made-up inputs, a warm-up with zeros, or one that gives no number.
    It is checked, but so is the first call that is not weak.
    The reference starts afresh, so a model with state is checked only as it is loaded or reset.
    """

    def __init__(
        self, source: Source | None, origin: Origin, address: Address, module: vmfb.Module, is_on: bool
    ) -> None:
        self._source, self._origin, self._address = source, origin, address
        self._has_several = len(module.functions) > 1
        self._lock, self._is_remembered = threading.Lock(), cache(self._recall)
        self._checked_weakly, self._fetches = set[str](), Counter[str]()
        self.unchecked = set(module.functions) if is_on and source and has_framework(source.path) else set()
        self.keeps_state = any(each.reflection.get(STATELESS_STAMP) != "true" for each in module.functions.values())
        self.is_fresh = True  # no call has changed that state
        self.has_passed, self.mismatch = False, ""  # the text of the warning, if there was one
        self.summary = "nothing was checked: "
        if not source:
            self.summary += "a compiled module has no reference"
        elif not is_on:
            self.summary += "verification is turned off"
        else:
            self.summary += "MLIR has no framework of its own; `boardrun verify` compares it with this host"

    def begin(self, signature: Signature, inputs: Sequence[Input], *, is_made_up: bool = False) -> Check | None:
        """Before a call. If that call is to be checked, it returns a function that takes its outputs."""
        name, shapes, was_fresh, self.is_fresh = signature.name, _shapes(inputs), self.is_fresh, not self.keeps_state
        if name not in self.unchecked or self._is_remembered(name, shapes, False):
            self.unchecked.discard(name)
            return None
        if not was_fresh:
            return None
        copies = None
        if any(isinstance(each, DeviceTensor) for each in inputs):
            copies, self._fetches[name] = as_arrays(inputs), self._fetches[name] + 1
        is_weak, is_last = is_made_up or _are_uniform(copies or inputs), self._fetches[name] >= _MOST_FETCHES
        if is_weak and not is_last and (name in self._checked_weakly or self._is_remembered(name, shapes, True)):
            return None
        return partial(self._finish, signature, copies or as_arrays(inputs), is_weak, is_last)

    def _finish(
        self, signature: Signature, inputs: Sequence[Array], is_weak: bool, is_last: bool, outputs: Sequence[Input]
    ) -> None:
        with self._lock:
            if signature.name not in self.unchecked:
                return
            actual = [each.numpy() if isinstance(each, DeviceTensor) else each for each in outputs]
            is_weak = is_weak or all(map(is_blank, actual))
            if is_weak and not is_last and signature.name in self._checked_weakly:
                return
            difference = self._compare(signature, inputs, actual, is_weak)
            self._checked_weakly.add(signature.name)
            if is_last or not is_weak or difference != "":
                self.unchecked.discard(signature.name)
        if difference:
            self.mismatch = f"{difference}. To find the layer, run: {self._command(signature, inputs)}"
            raise MismatchError(self.mismatch)

    def _compare(
        self, signature: Signature, inputs: Sequence[Array], actual: Sequence[Array], is_weak: bool
    ) -> str | None:
        """What is wrong, which is "" after a pass and None if nothing could be compared."""
        assert self._source
        try:
            self._source.check_unchanged()
            with open_reference(self._source.path, signature.name, None) as reference:
                wrong = describe_difference(reference, signature, inputs, actual)
        except (NoReferenceError, OSError, MemoryError) as reason:
            self.summary = f"nothing was checked: {reason}"
            log.debug("%s: %s", self._source.name, self.summary)
            return None
        self.summary = f"checked against {reference.name}: the outputs {'differ' if wrong else 'agree'}"
        if wrong:
            return f"{self._source.name} on {self._address} differs from {reference.name}: {wrong}"
        self.has_passed = True
        with suppress(Error):  # a cache that cannot be written only means checking again
            recipe = self._recipe(signature.name, _shapes(inputs), is_weak)
            cached("checks", recipe, "", lambda result, _: (result / "passed").touch())
        return ""

    def _recall(self, function: str, shapes: Shapes, is_weak: bool) -> bool:
        if found := is_cached("checks", self._recipe(function, shapes, is_weak)):
            self.has_passed = True
            self.summary = "checked earlier: this module agreed with its framework on this kind of device"
        return found

    def _recipe(self, function: str, shapes: Shapes, is_weak: bool) -> object:
        """With the source, because a converter that drops something makes one module of two models."""
        assert self._source
        origin, info = self._origin, self._origin.info
        core = info.arch, info.cpu, info.features, info.vector_bits
        device = *core, info.engine, info.versions.get("iree"), info.emulated
        call = function, shapes, origin.threads > 1, is_weak
        return _RULES_VERSION, self._source.digests, origin.module_sha256, device, call

    def _command(self, signature: Signature, inputs: Sequence[Array]) -> str:
        """With these very inputs, which go in the cache, since others may not show the fault."""

        def save(result: Path, _: Path) -> None:
            with (result / "inputs.npz").open("wb") as file:
                npz.write(file, {f"arr_{index}": array for index, array in enumerate(inputs)}, None)

        assert self._source
        words = ["boardrun", "verify", self._source.name, "-d", self._address.text, *self._source.options()]
        words += [f"--compile-flag={flag}" for flag in self._source.compile_flags]
        if self._has_several:
            words.append(f"--function={signature.name}")
        recipe = [(str(type_of(array)), hashlib.sha256(to_bytes(array)).hexdigest()) for array in inputs]
        with suppress(Error):
            words += [f"--input=*{cached('checks', recipe, '', save) / 'inputs.npz'}"] if inputs else []
        return shlex.join(words)


def _shapes(inputs: Sequence[Input]) -> Shapes:
    return tuple(tuple(each.shape) for each in inputs)


def _are_uniform(inputs: Sequence[Input]) -> bool:
    """Only the largest count, since a blank image may come with its size or a threshold."""
    arrays = [each for each in inputs if not isinstance(each, DeviceTensor) and each.size != 1]
    most = max((array.size for array in arrays), default=0)
    return bool(arrays) and all(not most or (array == array.flat[0]).all() for array in arrays if array.size == most)

"""The work on the device: checking a candidate's outputs, and measuring it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from boardrun.client.device import Device
from boardrun.client.load_options import split_options
from boardrun.client.model import Model, loaded_of, run_alone
from boardrun.client.verifying import verify_model
from boardrun.compiler.compiled_model import CompiledModel
from boardrun.compiler.compiling import compile_recipe
from boardrun.compiler.shapes import calls_with
from boardrun.links.endpoint import Caller
from boardrun.results.benchmark import Benchmark
from boardrun.results.profile import Profile
from boardrun.results.verification import Verification
from boardrun.tensors.arrays import Array
from boardrun.tensors.datasets import Sample
from boardrun.tensors.reading import read_inputs
from boardrun.tensors.tolerances import Leeway, errors, tolerance_for
from boardrun.transport.connecting import is_private, open_session
from boardrun.transport.device_info import has_exact_counts
from boardrun.util.closable import Closable
from boardrun.verification.verifying import Request
from boardrun.workflows.opening import PerTarget, load_on
from boardrun.workflows.tuning.candidates import Flags
from boardrun_proto.errors import ConnectError, CrashError, DeadlineError, InputError

_SAMPLING_SECONDS = 1.0


class DroppedError(Exception):
    """A candidate cannot win. The message says why."""


@dataclass(frozen=True)
class Subject:
    """What to tune, as the command got it."""

    path: Path
    address: str
    connecting: Mapping[str, Any]  # wait and ca
    loading: Mapping[str, Any]  # the keywords of `load_on`
    function: str | None = None
    inputs: Sequence[str] = ()
    cast: bool = False
    dims: Mapping[str, int] | None = None
    timeout: float | None = None


@dataclass
class _Expected:
    """Outputs of the default module, which has been verified."""

    samples: list[tuple[Sample, Sequence[Array]]] = field(default_factory=list)
    longest_seconds: float = 0


class Trials(Closable):
    """It holds a board only inside `loaded`. A device that nobody else can wait for stays open."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._is_private = is_private(subject.address)
        compiling, self._loading = split_options({**subject.loading, "verify": False})
        self._default = PerTarget(
            subject.path, compiling, calls_with(subject.function, subject.inputs, cast=subject.cast)
        )
        self._device: Device | None = None
        self._device_flags: Sequence[str] = ()
        self._expected = _Expected()

    def close(self) -> None:
        if self._device:
            self._device.close()
        self._device = None

    @contextmanager
    def loaded(self, *candidates: Flags) -> Iterator[list[Model]]:
        subject = self._subject
        self._device = self._device or Device(
            open_session(subject.address, Caller(**subject.connecting), self._default)
        )
        models = []
        try:
            if self._device_flags and self._device.info.compile_flags != self._device_flags:
                raise ConnectError(f"{subject.address} has led to boards of two kinds; name one board")
            for flags in candidates:
                models.append(
                    load_on(self._device, _with_flags(self._default(self._device.info), flags), self._loading)
                )
            yield models
        except KeyboardInterrupt:
            self.close()  # which ends a call
            raise
        finally:
            for model in models:
                model.close()
            if not self._is_private:
                self.close()

    def start(self, default: Model) -> Verification:
        """Reads the inputs, and records the default's outputs as it verifies them."""
        subject, loaded = self._subject, loaded_of(default)
        self._device_flags, self._function = loaded.session.info.compile_flags, default.signature(subject.function).name
        limit = loaded.session.info.limits["max_tensor_bytes"]
        self.inputs = read_inputs(subject.inputs, default.signature(self._function), limit, cast=subject.cast)
        self.inputs = self.inputs or loaded.seeded_inputs(self._function, subject.dims)
        started = time.monotonic()
        outputs = run_alone(default, self.inputs, function=self._function, timeout=subject.timeout).outputs
        self._expected = _Expected([(Sample("the measured input", self.inputs), outputs)], time.monotonic() - started)
        return self.verify(default, Request(on_sample=self._remember))

    def verify(self, model: Model, request: Request) -> Verification:
        """Against the framework, on the measured input and on seeded ones. A failure on either counts."""
        loaded, subject = loaded_of(model), self._subject
        found = [verify_model(loaded, self._function, [self._expected.samples[0][0]], request, timeout=self._timeout)]
        if found[0].passed is not False:
            with suppress(CrashError, DeadlineError, InputError):  # seeded inputs may not suit the model
                found.append(
                    verify_model(loaded, self._function, None, request, dims=subject.dims, timeout=self._timeout)
                )
        return min(found, key=lambda each: (False, True, None).index(each.passed))

    def check(self, model: Model) -> bool:
        """Raises DroppedError unless the outputs are the default's, but for the rounding of floats.

        Returns whether they are the very same.
        """
        is_same = True
        for sample, expected in self._expected.samples:
            if loaded_of(model).first_calls.keeps_state:
                model.reset()
            outputs = run_alone(model, sample.inputs, function=self._function, timeout=self._timeout).outputs
            for argument, output, wanted in zip(
                model.signature(self._function).outputs, outputs, expected, strict=True
            ):
                if (off := errors(output, wanted, *tolerance_for(wanted, Leeway()))).any():
                    raise DroppedError(f'on {sample.name}, "{argument.name}" is off by up to {off.max():.3g}')
                is_same &= not errors(output, wanted).any()
        return is_same

    def benchmark(self, model: Model) -> Benchmark:
        is_exact = has_exact_counts(loaded_of(model).session.info)
        options: dict[str, Any] = {"runs": 1, "warmup": 0} if is_exact else {"max_seconds": self._sampling_seconds}
        return model.benchmark(*self.inputs, function=self._function, timeout=self._timeout, **options)

    def profile(self, model: Model) -> Profile:
        return model.profile(*self.inputs, function=self._function, timeout=self._timeout)

    def module_bytes(self, model: Model, flags: Flags) -> int:
        return model.compiled.file.size

    @property
    def _timeout(self) -> float:
        """A candidate that takes this much longer than the default cannot win, and may hang."""
        return self._subject.timeout or 10 + 20 * self._expected.longest_seconds

    @property
    def _sampling_seconds(self) -> float:
        return max(_SAMPLING_SECONDS, 6 * self._expected.longest_seconds)

    def _remember(self, sample: Sample, outputs: Sequence[Array]) -> None:
        if sample is not self._expected.samples[0][0]:
            self._expected.samples.append((sample, outputs))


def _with_flags(default: CompiledModel, flags: Flags) -> CompiledModel:
    assert default.recipe
    return compile_recipe(replace(default.recipe, flags=(*default.recipe.flags, *flags))) if flags else default

"""Runs the owner's `iree-run-module` once for each call. No global outlives that process."""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from boardrun_agent.counters import Counts
from boardrun_agent.counters.meter import Meter
from boardrun_agent.cpu import detect_cpu
from boardrun_agent.engines import Facts, LoadRequest, Program, Settings, Value, tool_values
from boardrun_agent.engines.parameter_files import parameter_format
from boardrun_agent.engines.statuses import explain
from boardrun_agent.engines.tool_values import Files
from boardrun_agent.workers.pool import describe_exit
from boardrun_proto import vmfb
from boardrun_proto.errors import ConnectError, CrashError, InputError, ModelError, UnfitModuleError

_TOOL = "iree-run-module"
_SCOPE = "process"
_SET_PARENT_DEATH_SIGNAL = 1
_NO_FUNCTION = "boardrun-trial"


class ToolsEngine:
    def __init__(self, settings: Settings) -> None:
        tool = shutil.which(_TOOL, path=settings.tools)
        if tool is None:
            raise ConnectError(
                f"expected an executable {_TOOL} {f'in {settings.tools}' if settings.tools else 'on PATH'}, "
                "and found none; name its folder with --tools, or with tools= in an ssh:// address"
            )
        assert settings.scratch
        self._tool, self._scratch = tool, settings.scratch
        with Meter() as meter:
            self.facts = Facts(detect_cpu(), {}, meter.label._replace(scope=_SCOPE))

    def load(self, request: LoadRequest) -> Program:
        return _ToolProgram(self._tool, self._scratch, request)


class _ToolProgram:
    def __init__(self, tool: str, scratch: Path, request: LoadRequest) -> None:
        self._scratch, self._meter = scratch, Meter()
        self._prctl = ctypes.CDLL(None).prctl
        self._unsure_of: str | None = None  # a function that has run, and may have changed a global
        self._files = Files(scratch)  # open for as long as the worker lives
        self._command = [tool, f"--module={self._files.existing(request.path, 'vmfb')}"]
        for scope, path in request.parameters.items():
            self._command.append(f"--parameters={scope}={self._files.existing(path, parameter_format(path))}")
        if request.threads > 1:
            self._command += ["--device=local-task", f"--task_topology_group_count={request.threads}"]
        else:
            self._command.append("--device=local-sync")
        # The tool starts the module before it looks for the function.
        trial = self._run([f"--function={_NO_FUNCTION}"], self._files)[0]
        if f"looking up function '{_NO_FUNCTION}'" not in trial.stderr:
            unfit = {"INCOMPATIBLE": UnfitModuleError, "INVALID_ARGUMENT": UnfitModuleError}
            raise explain(trial.stderr, f"{tool} cannot start the module", ModelError, **unfit)

    def call(self, function: vmfb.Function, inputs: Sequence[Value]) -> tuple[list[Value], Counts]:
        self._check_state(function)
        with contextlib.closing(Files(self._scratch)) as files:
            arguments = [f"--function={function.signature.name}"]
            for code, value in zip(function.argument_codes, inputs, strict=True):
                arguments.append(f"--input={tool_values.input_text(code, value, files)}")
            outputs = tool_values.Outputs(function, files)
            counts = self._invoke(function, [*arguments, *outputs.flags], files)[1]
            listing = ""
            if outputs.need_listing:  # each result has one destination, so this takes a run of its own
                listing = self._invoke(function, [*arguments, *outputs.listing_flags], files)[0]
            return outputs.read(listing), counts._replace(label=counts.label._replace(scope=_SCOPE))

    def holds_inputs(self) -> bool:
        return False

    def _check_state(self, function: vmfb.Function) -> None:
        name, stamp = function.signature.name, function.reflection.get(vmfb.STATELESS_STAMP)
        if stamp == "false":
            raise ModelError(
                f"{name} can change the module's globals or its random seed, which the tools engine "
                "cannot keep from one call to the next; use the native or the offload engine"
            )
        if self._unsure_of:
            raise ModelError(
                f"the tools engine keeps no globals, and cannot tell whether the call of {self._unsure_of} changed "
                "any; load the model's source or a module from `boardrun compile`, or reset() before each call"
            )
        if stamp != "true":
            self._unsure_of = name

    def _invoke(self, function: vmfb.Function, arguments: Sequence[str], files: Files) -> tuple[str, Counts]:
        done, counts = self._run(arguments, files)
        if not done.returncode:
            return done.stdout, counts
        doing = f"{function.signature.name} failed"
        if "unsupported data encoding" in done.stderr:
            raise ModelError(f"{doing}: .npy lacks the dtype of an output; state that dtype in a signature file")
        raise explain(done.stderr, doing, ModelError, INVALID_ARGUMENT=InputError)

    def _run(self, arguments: Sequence[str], files: Files) -> tuple["subprocess.CompletedProcess[str]", Counts]:
        worker, finished = os.getpid(), []

        def end_with_worker() -> None:
            self._prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() != worker:
                os._exit(1)

        def run() -> None:
            finished.append(
                subprocess.run(
                    [*self._command, *arguments],
                    pass_fds=[*self._files.descriptors, *files.descriptors],
                    preexec_fn=end_with_worker,
                    capture_output=True,
                    errors="replace",
                )
            )

        try:
            counts = self._meter.count(run)
        except OSError as error:
            raise ModelError(f"cannot run {self._command[0]}: {error.strerror}; is it built for this board?") from None
        if finished[0].returncode < 0:
            raise CrashError(describe_exit(finished[0].returncode))
        return finished[0], counts

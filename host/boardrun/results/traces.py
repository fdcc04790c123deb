"""Kernel launches as a trace in Perfetto's own format."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path

from boardrun.results.layers import Work
from boardrun.util import file_kinds
from boardrun.util.extras import require_extra
from boardrun.util.output_files import OutputFiles, check_output
from boardrun_proto.launch import Launch

_FUNCTION_TRACK = 1


def check_can_write(path: Path, reads: Iterable[Path] = ()) -> None:
    require_extra("trace", "perfetto", "writing a trace")
    check_output(path, file_kinds.TRACE, reads)


def write_trace(
    path: Path, function: str, launches: Sequence[Launch], works: Sequence[Work], cycle_source: str
) -> None:
    check_can_write(path)
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    trace = Trace()

    def add_event(track: int, nanoseconds: int, **fields: object) -> None:
        event = TrackEvent(track_uuid=track, **fields)
        trace.packet.add(timestamp=nanoseconds, trusted_packet_sequence_id=1, track_event=event)

    trace.packet.add(track_descriptor={"uuid": _FUNCTION_TRACK, "name": function})
    lane_ends: list[int] = []  # slices on one track must not overlap, and with several threads, launches do
    for launch, work in zip_longest(launches, works):
        start, end = round(launch.start_usecs * 1e3), round((launch.start_usecs + launch.usecs) * 1e3)
        lane = next((lane for lane, busy_until in enumerate(lane_ends) if busy_until <= start), len(lane_ends))
        track = _FUNCTION_TRACK + 1 + lane
        if lane == len(lane_ends):
            trace.packet.add(track_descriptor={"uuid": track, "parent_uuid": _FUNCTION_TRACK, "name": "kernels"})
        lane_ends[lane : lane + 1] = [end]
        counts = {f"cycles ({cycle_source})": launch.cycles, "instructions": launch.instructions}
        notes = [{"name": name, "uint_value": count} for name, count in counts.items() if count is not None]
        layers = work.layers if work else ()
        notes += [{"name": f"layer {at}", "string_value": f"{x.name} ({x.operator})"} for at, x in enumerate(layers)]
        fields = {"name": launch.kernel, "categories": [work.name] if layers else [], "debug_annotations": notes}
        add_event(track, start, type=TrackEvent.TYPE_SLICE_BEGIN, **fields)
        add_event(track, end, type=TrackEvent.TYPE_SLICE_END)
    with OutputFiles() as files, files.open(path) as file:
        file.write(trace.SerializeToString())

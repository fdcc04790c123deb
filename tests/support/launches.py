"""Machine code of a test's own, on a core that the host drives."""

from boardrun.cores.monitors.launcher import Mailbox
from boardrun_proto.monitor import LAUNCHER_BYTES


def launch(core, code, first=0, *, is_thumb=False):
    """Calls it once, with a scratch word as its third argument. Returns its counts."""
    start = core.ram.start + LAUNCHER_BYTES
    core.write(start, code)
    mailbox = Mailbox(start + is_thumb, first, 0, start + 1024, 1, 1, 1, stack=start + 2048)
    return core.launch(mailbox, lambda _: None).counts

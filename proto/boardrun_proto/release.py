"""The name by which boardrun's client and its agent tell that they belong together."""

import hashlib
from pathlib import Path

from boardrun_proto import __version__

# Between two releases the version stands still, while the protocol may change.
_PROTOCOL_DIGEST = hashlib.sha256(Path(__file__).with_name("messages.binpb").read_bytes()).hexdigest()
RELEASE = f"{__version__}+{_PROTOCOL_DIGEST[:8]}"

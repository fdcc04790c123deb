"""An SSH client: log in as `ssh` would, run shell scripts, forward a port. Importing this imports paramiko."""

from boardrun.shells.ssh.login import open_shell
from boardrun.shells.ssh.settings import OPTIONS

__all__ = ["OPTIONS", "open_shell"]

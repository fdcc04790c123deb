"""An SSH client: log in as `ssh` would, run shell scripts, forward a port. Importing this imports paramiko."""

from boardrun.shells.ssh.commands import Command
from boardrun.shells.ssh.login import Login, log_in
from boardrun.shells.ssh.settings import OPTIONS

__all__ = ["OPTIONS", "Command", "Login", "log_in"]

"""An SSH client: log in as `ssh` would, run shell scripts, forward a port. Importing this imports paramiko."""

from boardrun.ssh.commands import Command
from boardrun.ssh.login import Login, log_in
from boardrun.ssh.settings import OPTIONS

__all__ = ["OPTIONS", "Command", "Login", "log_in"]

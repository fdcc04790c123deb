"""An SSH client: log in as `ssh` would, run shell scripts, forward a port. Importing this imports paramiko."""

from boardrun.links.ssh.commands import Command
from boardrun.links.ssh.login import Login, log_in
from boardrun.links.ssh.settings import OPTIONS

__all__ = ["OPTIONS", "Command", "Login", "log_in"]

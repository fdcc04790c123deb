"""The agent that runs on a device. Private: use the `boardrun-agent` command."""

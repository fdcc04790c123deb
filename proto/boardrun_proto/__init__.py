"""What the host and the agent must agree on. Private: only boardrun.proto is a public interface."""

__version__ = "0.2.0"

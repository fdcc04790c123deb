"""What a model is compiled for, and what the host knows about each architecture."""

from boardrun.targets.target import Target

__all__ = ["Target"]

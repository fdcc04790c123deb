"""What a model is compiled for."""

from boardrun.targets.target import Target

__all__ = ["Target"]

"""The interface of TFLite's Interpreter, on top of Device and Model."""

from boardrun.interpreter.interpreter import Interpreter

__all__ = ["Interpreter"]

"""The interface of TFLite's Interpreter, on top of Device and Model."""

from boardrun.compat.tflite.interpreter import Interpreter

__all__ = ["Interpreter"]

"""The operators of ai.onnx.ml, which scikit-learn's models are exported with. IREE has none of them.

Their standard leaves much open. There they do what onnxruntime does, since that is what exporters test against.
"""

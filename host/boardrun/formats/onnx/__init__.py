"""ONNX models, and the repairs that IREE needs. Only the importer's process imports these modules."""

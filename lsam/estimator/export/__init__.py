"""A model as one ONNX file, traced from the NumPy code that predicts."""

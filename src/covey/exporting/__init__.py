"""The conversion of a policy to ONNX."""

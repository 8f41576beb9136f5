"""Saving fitted estimators, and exporting them to ONNX. Old formats are in `sktop.migrations`."""

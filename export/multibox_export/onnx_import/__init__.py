"""From another project's SSD graph, with detectNet's `scores` and `boxes`, to an ONNX file of ours. Needs no torch."""

from multibox_export.onnx_import.importing import import_onnx

__all__ = ["import_onnx"]

import numpy as np
import onnx
import pytest

from multibox import ModelError
from multibox.model_files import onnx_spec
from multibox.onnx_outline import read_outline
from support.tiny_onnx import tiny_onnx


def test_the_outline_is_what_onnx_reads(fast):
    model, outline = onnx.load(fast.onnx), read_outline(fast.onnx.read_bytes())
    types = {value.name: value.type.tensor_type for value in (*model.graph.input, *model.graph.output)}
    tensors = [(name, one.elem_type, tuple(axis.dim_value for axis in one.shape.dim)) for name, one in types.items()]
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert outline == (metadata, tensors, {node.op_type for node in model.graph.node}, False)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    content = (path := tiny_onnx(tmp_path / "model.onnx")).read_bytes()
    for length in range(len(content)):
        with pytest.raises(ModelError, match=r"model\.onnx"):
            onnx_spec(content[:length], path)


def test_a_changed_byte_is_read_or_refused_in_our_words(tmp_path):
    content = (path := tiny_onnx(tmp_path / "model.onnx")).read_bytes()
    rng, refused = np.random.default_rng(0), 0
    for index in range(len(content)):
        try:
            onnx_spec(content[:index] + rng.bytes(1) + content[index + 1 :], path)
        except ModelError:
            refused += 1
    assert 0 < refused < len(content)

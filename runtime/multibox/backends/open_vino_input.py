"""Keeping an INT8 network's input in the order that it comes in.

The graph turns NHWC pixels to NCHW, then normalises and quantises them, and OpenVINO turns them back for its integer
convolution. With the turn moved past the arithmetic, the two cancel. Every value stays the same.
"""

from typing import Any

import numpy as np

TO_NCHW = [0, 3, 1, 2]
ELEMENTWISE = ("Add", "Convert", "Divide", "FakeQuantize", "Multiply", "Subtract")


def quantise_before_transposing(model: Any, operators: Any) -> None:
    """Rewrite an OpenVINO model of fixed shape. One that starts in any other way is left alone."""
    images = model.get_parameters()[0]
    cast = _only_reader(images, "Convert")
    turn = _only_reader(cast, "Transpose")
    if turn is None or _constant(turn.input(1)).tolist() != TO_NCHW:
        return
    steps = [turn]
    while (step := _only_reader(steps[-1], *ELEMENTWISE)) is not None and all(map(_is_uniform, step.inputs()[1:])):
        steps.append(step)
    # Only to uint8: given the same rewrite of a signed input, OpenVINO 2026.5 computes wrong answers.
    if not any(step.get_output_element_type(0).get_type_name() == "u8" for step in steps):
        return
    batch, height, width, channels = images.get_output_shape(0)
    # Whole rows, since OpenVINO vectorises only the last axis, and three channels would not fill a register.
    rows = operators.reshape(images, [batch, 1, height, width * channels], False)
    steps[1].input(0).replace_source_output(operators.convert(rows, cast.get_output_element_type(0)).output(0))
    for step in steps[1:]:
        for operand in step.inputs()[1:]:
            if (values := _constant(operand)).size > 1:
                operand.replace_source_output(operators.constant(np.tile(values.ravel(), width)).output(0))
        step.validate_and_infer_types()
    readers = steps[-1].output(0).get_target_inputs()
    turned = operators.transpose(operators.reshape(steps[-1], [batch, height, width, channels], False), TO_NCHW)
    for reader in readers:
        reader.replace_source_output(turned.output(0))
    model.validate_nodes_and_infer_types()


def _only_reader(node: Any, *kinds: str) -> Any:
    """The one node that reads this one's output, if it is of these kinds and takes it first. Otherwise None."""
    readers = [] if node is None else list(node.output(0).get_target_inputs())
    found = len(readers) == 1 and readers[0].get_index() == 0 and readers[0].get_node().get_type_name() in kinds
    return readers[0].get_node() if found else None


def _constant(operand: Any) -> "np.typing.NDArray[Any]":
    """Empty where the operand is computed."""
    source = operand.get_source_output().get_node()
    return np.asarray(source.data if source.get_type_name() == "Constant" else [])


def _is_uniform(operand: Any) -> bool:
    """Whether it is the same for every pixel: one number, or a constant for each channel."""
    return bool(np.prod(list(operand.get_shape())) == 1) or _constant(operand).shape in ((1, 3, 1, 1), (3, 1, 1))

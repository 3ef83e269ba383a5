"""The nodes by which a graph refuses an image, and the messages that they give.

ONNX has no assertion. So the number 1 is reshaped to a shape that each check gives, which is
impossible for [2], in a node that is named after the cause. onnxruntime's error has that name.
"""

import re
from collections.abc import Mapping
from typing import Any

from hybridnet_cli.tasks import reasons

REFUSED = "hybridnet refuses: "  # This starts the name of each node that fails on purpose.
SCORES = "final_scores"  # the name of an image's scores, within the loop over the images

CAUSES = {
    reasons.UNREADABLE: "the image has blank (NaN) or infinite pixels",
    reasons.SCALE: "the pixels are far too bright, as on another scale than in training",
    reasons.BLANK: "the image is blank",
    reasons.DARK: "the pixels are far too dark, as on another scale than in training",
    reasons.LIGHT: "the image is much darker or brighter than the training images",
    reasons.GRAY: "the image is gray, and the training images were in colour",
    reasons.MAGNIFICATION: "the image is far smaller or far larger than the training images",
    reasons.BGR: "the image seems to have red and blue swapped, as in OpenCV; convert it to RGB",
    reasons.NOISE: "the image is little but noise",
    reasons.FOREIGN: "the image is very unlike all the training images",
}


def refusal_nodes(shapes: Mapping[str, str], outputs: Mapping[str, str]) -> list[Any]:
    """Return the nodes that stop a graph at the first check that has failed.

    `shapes` names, for each reason in turn, the value that is [2] if its check has failed, and else
    [1]. `outputs` names the source of each output, which cannot be computed without the checks.
    """
    from onnx import helper

    one = "one"
    nodes = [helper.make_node("Constant", [], [one], value_floats=[1.0])]
    for reason, shape in shapes.items():
        reshaped = f"one.{reason}"
        name = f"{REFUSED}{CAUSES[reason]} (reason: {reason})"
        nodes.append(helper.make_node("Reshape", [one, shape], [reshaped], name=name))
        one = reshaped
    for output, source in outputs.items():
        nodes.append(helper.make_node("Mul", [source, one], [output]))
    return nodes


def reason_in(error: Exception) -> str | None:
    """Return the reason that an error of onnxruntime gives, or None if it is not a refusal."""
    match = re.search(rf"{REFUSED}.*?\(reason: (\w+)\)", str(error))
    return match[1] if match else None


def without_refusals(graph: bytes) -> bytes:
    """Return a copy of a serialised graph that refuses nothing, and gives the scores last."""
    import onnx
    from onnx.helper import get_node_attr_value, make_tensor_value_info

    model = onnx.load_model_from_string(graph)
    [loop] = model.graph.node
    body = get_node_attr_value(loop, "body")
    for node in body.node:
        if node.name.startswith(REFUSED):
            node.op_type = "Identity"
            del node.input[1:]

    stack = f"{SCORES}.stack"
    body.output.append(make_tensor_value_info(SCORES, onnx.TensorProto.FLOAT, None))
    loop.output.append(stack)
    model.graph.output.append(make_tensor_value_info(stack, onnx.TensorProto.FLOAT, None))
    return model.SerializeToString()

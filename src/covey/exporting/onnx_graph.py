"""From a JAX function to an ONNX model that onnxruntime can run."""

import contextlib
import logging
import pkgutil
import re
import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any
from unittest import mock

import jax
import jax.extend

from covey._startup import without_garbage_collection
from covey.errors import RunError, import_extra
from covey.exporting.signature import ExportSignature

_OPSET = 21


@contextlib.contextmanager
def _quiet_converter() -> Iterator[None]:
    """Silence the converter, and leave the process's logging and its filters of warnings as they were."""
    with contextlib.ExitStack() as stack, warnings.catch_warnings():
        for logger in map(logging.getLogger, ("jax2onnx", "onnx_ir")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        if not logging.root.handlers:  # the converter calls logging.info, which would then add one for good
            logging.root.addHandler(handler := logging.StreamHandler())
            stack.callback(logging.root.removeHandler, handler)
        yield


@_quiet_converter()
@without_garbage_collection()
def to_onnx(signature: ExportSignature) -> Any:
    converter = import_extra("jax2onnx", "onnx")
    names, outputs = [tensor.name for tensor in signature.inputs], [tensor.name for tensor in signature.outputs()]
    shapes = [jax.ShapeDtypeStruct(tensor.shape, tensor.dtype) for tensor in signature.inputs]

    def step(*arrays: Any) -> list[Any]:
        results = signature(dict(zip(names, arrays, strict=True)))
        return [results[name] for name in outputs]

    # Traced here, since the converter swaps JAX's functions for stricter ones while it traces. Without jit, a scan
    # over one row leaves no loop.
    with jax.disable_jit():
        program = jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(step)(*shapes))
    try:
        with _only_rules_for_jax():
            model = converter.to_onnx(program, shapes, opset=_OPSET, input_names=names, output_names=outputs)
    except (NotImplementedError, ValueError, TypeError) as error:
        raise RunError(f"jax2onnx cannot convert this policy: {error}") from error
    model = _without_unused(model)
    _work_around_onnxruntime(model)
    try:
        import_extra("onnxruntime", "onnx").InferenceSession(model.SerializeToString())
    except Exception as error:  # its errors share no narrower class
        raise RunError(f"onnxruntime cannot load this policy as jax2onnx converts it: {error}") from error
    return model


@contextlib.contextmanager
def _only_rules_for_jax() -> Iterator[None]:
    """Load only the converter's rules for JAX itself, which are all that a traced program needs.

    Its other rules and its examples take seconds to import, and need Flax, whose import a new JAX can break.
    """
    # One of them would leave its own `cumsum`, which refuses some of JAX's calls, in place for the whole process.
    with mock.patch("jax.numpy.cumsum", jax.numpy.cumsum):
        package = import_module("jax2onnx.plugins.jax")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not re.search(r"\.nn\b|numpy\.take$", module.name):  # these need Flax too, and are for no primitive
                import_module(module.name)
        with mock.patch("jax2onnx.plugins.plugin_system._already_imported_plugins", True, create=True):
            yield


def _work_around_onnxruntime(model: Any) -> None:
    """onnxruntime cannot select between booleans, and by default takes a 0 in a new shape to mean "unchanged"."""
    onnx, graph = import_extra("onnx", "onnx"), model.graph
    make, kinds, nodes = onnx.helper.make_node, onnx.TensorProto, []
    typed = (*graph.value_info, *graph.output)
    booleans = {value.name for value in typed if value.type.tensor_type.elem_type == kinds.BOOL}
    for node in graph.node:
        if node.op_type == "Where" and (result := node.output[0]) in booleans:
            (condition, *cases), names = node.input, [f"{result}_as_bytes_{i}" for i in range(3)]
            nodes += [make("Cast", [case], [name], to=kinds.UINT8) for case, name in zip(cases, names, strict=False)]
            nodes.append(make("Where", [condition, *names[:2]], names[2:]))
            nodes.append(make("Cast", names[2:], [result], to=kinds.BOOL))
        elif node.op_type == "Reshape":
            nodes.append(make("Reshape", node.input, node.output, allowzero=1))
        else:
            nodes.append(node)
    graph.ClearField("node")
    graph.node.extend(nodes)


def _without_unused(model: Any) -> Any:
    """Without the nodes, the weights and the inputs on which no output depends."""
    ir = import_module("onnx_ir")  # the converter's own representation
    pruned = import_module("onnx_ir.passes.common").RemoveUnusedNodesPass()(ir.from_proto(model)).model
    for value in [value for value in pruned.graph.inputs if not (value.uses() or value.is_graph_output())]:
        pruned.graph.inputs.remove(value)
    return ir.to_proto(pruned)

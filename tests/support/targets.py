"""Small models for the export targets, and the programs that consume them, as their sources describe them. No torch."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from multibox import Detections
from multibox.backends.onnx_runtime import open_session
from multibox.model_files import read_onnx_spec
from support.tiny_onnx import tiny_onnx

SCRIPTED = """
<ir_version: 8, opset_import: ["": 18]>
scripted (uint8[batch, 48, 64, 3] images) => (float[batch, P, 4] offsets, float[batch, P, C] scores) {
    batch = Shape<end = 1>(images)
    zero = Constant<value_ints = [0]>()
    offsets = Slice(all_offsets, zero, batch)
    scores = Slice(all_scores, zero, batch)
}
"""


def scripted_network(offsets, scores):
    """Gives the first rows of these offsets [N,P,4] and scores [N,P,C], whatever the images."""
    model = onnx.parser.parse_model(SCRIPTED)
    for name, values in ("all_offsets", offsets), ("all_scores", scores):
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    return model


def tiny_with(path, **changes):
    """`tiny_onnx` with float weights, and these changes to its spec."""
    model = onnx.load(tiny_onnx(path))
    model.graph.node.remove(next(node for node in model.graph.node if node.op_type == "DequantizeLinear"))
    weights = np.random.default_rng(0).uniform(-0.3, 0.3, (8, 3, 3, 3)).astype(np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    helper.set_model_props(model, read_onnx_spec(path).changed(**changes).to_metadata())
    onnx.save(model, path)
    return path


def session_of(model):
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model.read_bytes()
    return open_session(content, None, None, 1)


def printed_detections(code, labels):
    """Run an example that prints a label, a score and a box on each line."""
    rows = []
    exec(code, {"print": lambda *row: rows.append(row)})
    numbers = np.float32([row[1:] for row in rows]).reshape(-1, 5)
    return Detections(numbers[:, 1:], numbers[:, 0], np.int64([labels.index(row[0]) for row in rows]), labels)


def detectnet_labels(path):
    """detectNet reads bytes, and takes what starts with n and has a space in the tenth place for an id and a name."""
    lines = path.read_bytes().split(b"\n")[:-1]
    return [(line[10:] if line[:1] == b"n" and line[9:10] == b" " else line).decode() for line in lines]


def frigate_labels(path):
    with path.open(encoding="utf-8") as file:
        return {int(line.partition(" ")[0]): line.partition(" ")[2].strip() for line in file}


def triton_config(folder):
    from google.protobuf import text_format
    from tritonclient.grpc import model_config_pb2

    return text_format.Parse((folder / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())


@contextmanager
def triton_standin(repository):
    """Speaks Triton's gRPC protocol on a loopback port, and holds each tensor to the configuration. Yields its URL."""
    import grpc
    from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
    from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

    def check(declared, array, config):
        assert model_config_pb2.DataType.Name(declared.data_type) == f"TYPE_{np_to_triton_dtype(array.dtype)}"
        assert len(array) <= config.max_batch_size
        assert all(wanted in (-1, real) for wanted, real in zip(declared.dims, array.shape[1:], strict=True))

    class Service(service_pb2_grpc.GRPCInferenceServiceServicer):
        def ModelConfig(self, request, context):  # noqa: N802
            return service_pb2.ModelConfigResponse(config=triton_config(repository / request.name))

        def ModelInfer(self, request, context):  # noqa: N802
            folder, (sent,) = repository / request.model_name, request.inputs
            config, response = triton_config(folder), service_pb2.ModelInferResponse()
            images = np.frombuffer(request.raw_input_contents[0], triton_to_np_dtype(sent.datatype)).reshape(sent.shape)
            check({one.name: one for one in config.input}[sent.name], images, config)
            arrays = session_of(folder / "1/model.onnx").run([one.name for one in config.output], {sent.name: images})
            for declared, array in zip(config.output, arrays, strict=True):
                check(declared, array, config)
                response.outputs.add(name=declared.name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
                response.raw_output_contents.append(array.tobytes())
            return response

    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool)
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Service(), server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()

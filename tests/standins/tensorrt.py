"""A TensorRT whose plan is the ONNX file, and whose execution runs it on the stand-in device's memory."""

import struct
from types import SimpleNamespace

import numpy as np
import onnxruntime

MAGIC, SCRATCH_BYTES = b"plan", 4096
CONSTANTS = {
    "BuilderFlag": {"TF32": 6, "REQUIRE_USER_ALLOCATION": 29},
    "NetworkDefinitionCreationFlag": {"STRONGLY_TYPED": 1},
    "ExecutionContextAllocationStrategy": {"USER_MANAGED": 2},
    "DynamicShapesKernelSpecializationStrategy": {"EAGER": 1},
}


def module(device):
    """Classes and methods have the real library's names, which a test holds against TensorRT-RTX."""

    class ILogger:
        INTERNAL_ERROR, ERROR = 0, 1

    def fails(logger, name):
        """TensorRT does not raise: it logs, and returns nothing."""
        try:
            device.call(name)
        except Exception as error:
            if isinstance(error, AssertionError):
                raise
            error.__traceback__ = None
            logger.log(ILogger.ERROR, f"{name}: {type(error).__name__} {error}")
            return True
        return False

    class IOptimizationProfile:
        def set_shape(self, input, min, opt, max):
            self._max_batch = max[0]

    class IBuilderConfig:
        num_compute_capabilities = 0
        _tf32 = True

        def clear_flag(self, flag):
            self._tf32 = flag != CONSTANTS["BuilderFlag"]["TF32"]

        def set_flag(self, flag):
            assert flag != CONSTANTS["BuilderFlag"]["TF32"]

        def add_optimization_profile(self, profile):
            self._profile = profile

        def set_compute_capability(self, compute_capability, index):
            assert index < self.num_compute_capabilities

    class OnnxParser:
        def __init__(self, network, logger):
            self._network = network

        def parse(self, model):
            self._network.content = model
            return True

    class Builder:
        def __init__(self, logger):
            self._logger = logger

        def create_network(self, flags):
            assert flags == 1 << CONSTANTS["NetworkDefinitionCreationFlag"]["STRONGLY_TYPED"]
            return SimpleNamespace()

        def create_builder_config(self):
            return IBuilderConfig()

        def create_optimization_profile(self):
            return IOptimizationProfile()

        def build_serialized_network(self, network, config):
            assert not config._tf32
            if fails(self._logger, "build_serialized_network"):
                return None
            return MAGIC + struct.pack("i", config._profile._max_batch) + network.content

    class Released:
        """Must go under a context, and before what it was made from."""

        def _hold(self, parent):
            self._handle, self._parent = device.create(type(self).__name__), parent and parent._handle

        def __del__(self):
            assert self._parent is None or self._parent in device.live
            device.destroy(self._handle)

    class Runtime(Released):
        def __init__(self, logger):
            self._hold(None)
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            if not serialized_engine.startswith(MAGIC):
                return self._logger.log(ILogger.ERROR, "Serialization assertion failed")
            return None if fails(self._logger, "deserialize_cuda_engine") else ICudaEngine(self, serialized_engine)

    class IRuntimeConfig:
        dynamic_shapes_kernel_specialization_strategy = None

        def set_execution_context_allocation_strategy(self, strategy):
            pass

    class ICudaEngine(Released):
        num_io_tensors, device_memory_size_v2 = 3, SCRATCH_BYTES

        def __init__(self, runtime, plan):
            self._hold(runtime)
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = 1
            self._logger, self._session = runtime._logger, onnxruntime.InferenceSession(plan[8:], options)
            self._max_batch = struct.unpack("i", plan[4:8])[0]
            self._tensors = {t.name: t for t in self._session.get_inputs() + self._session.get_outputs()}

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_shape(self, name):
            return (-1, *self._tensors[name].shape[1:])

        def create_runtime_config(self):
            return IRuntimeConfig()

        def create_execution_context(self, strategy):
            return None if fails(self._logger, "create_execution_context") else IExecutionContext(self)

    class IExecutionContext(Released):
        def __init__(self, engine):
            self._hold(engine)
            self._logger, self._session, self._max_batch = engine._logger, engine._session, engine._max_batch
            self._addresses, self._shape, self._scratch = {}, None, None

        def set_device_memory(self, memory, size):
            self._scratch = device.view(memory, SCRATCH_BYTES)

        def set_input_shape(self, name, shape):
            assert self._shape is None, "a captured graph may depend on this context's shape"
            self._shape = shape
            return 1 <= shape[0] <= self._max_batch

        def set_tensor_address(self, name, memory):
            self._addresses[name] = memory
            return True

        def execute_async_v3(self, stream_handle):
            assert self._scratch is not None
            if fails(self._logger, "execute_async_v3"):
                return False
            session, shape, addresses = self._session, self._shape, dict(self._addresses)

            def run():
                images = device.view(addresses["images"], int(np.prod(shape))).reshape(shape)
                for output, values in zip(session.get_outputs(), session.run(None, {"images": images}), strict=True):
                    device.view(addresses[output.name], values.nbytes).view(np.float32)[:] = values.ravel()

            device.queues[stream_handle].put(run)
            return True

    classes = ILogger, Builder, IBuilderConfig, IOptimizationProfile, OnnxParser, Runtime, IRuntimeConfig, ICudaEngine
    return SimpleNamespace(
        __version__="10.3.0",
        ComputeCapability=SimpleNamespace(__members__={"CURRENT": 1, "SM89": 89}),
        **{kind.__name__: kind for kind in (*classes, IExecutionContext)},
        **{name: SimpleNamespace(**values) for name, values in CONSTANTS.items()},
    )

"""Running a plan on device pointers and a stream."""

from pathlib import Path
from typing import Any

from multibox.backends.tensorrt.engine_file import Engine
from multibox.backends.tensorrt.library import Library
from multibox.cuda.program import Tensors
from multibox.cuda.session import Session
from multibox.errors import DeviceError, ModelError
from multibox.spec import INPUT_NAME, OUTPUT_NAMES


class EngineExecutor:
    """A captured graph bakes in its context's shapes, so each batch size has its own. All share one scratch buffer."""

    def __init__(self, library: Library, engine: Engine, origin: Path, session: Session) -> None:
        self._library, self._spec = library, engine.facts.spec
        self._contexts: dict[int, Any] = {}
        self._runtime: Any = None
        self._engine: Any = None
        self._config: Any = None
        library.errors.clear()
        try:
            self._load(engine.plan, origin, session)
        except BaseException:
            self.close()
            raise

    def enqueue(self, batch: int, tensors: Tensors, stream: int) -> None:
        if batch not in self._contexts:
            self._add_context(batch, tensors)
        if not self._contexts[batch].execute_async_v3(stream):
            raise self._library.failure(DeviceError, "run the engine")

    def close(self) -> None:
        self._contexts.clear()  # in this order: each needs the next
        self._config = None
        self._engine = None
        self._runtime = None

    def _load(self, plan: bytes, origin: Path, session: Session) -> None:
        api = self._library.api
        self._runtime = self._library.start(api.Runtime)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise self._library.failure(ModelError, f"load {origin}")
        names = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self._spec.check_tensors({name: tuple(self._engine.get_tensor_shape(name))[1:] for name in names}, origin)
        size = self._engine.device_memory_size_v2
        self._scratch = session.allocate(size), size
        self._config = api.ExecutionContextAllocationStrategy.USER_MANAGED
        if self._library.is_rtx:
            # By default RTX starts on generic kernels and swaps in tuned ones later, which a graph would never see.
            strategy, self._config = self._config, self._engine.create_runtime_config()
            self._config.set_execution_context_allocation_strategy(strategy)
            self._config.dynamic_shapes_kernel_specialization_strategy = (
                api.DynamicShapesKernelSpecializationStrategy.EAGER
            )

    def _add_context(self, batch: int, tensors: Tensors) -> None:
        # No local name holds the context: a traceback would keep it alive after `close`.
        contexts, shape = self._contexts, (batch, *self._spec.tensor_shapes[INPUT_NAME])
        contexts[batch] = self._engine.create_execution_context(self._config)
        if contexts[batch] is not None:
            contexts[batch].set_device_memory(*self._scratch)
            bound = all(map(contexts[batch].set_tensor_address, (INPUT_NAME, *OUTPUT_NAMES), tensors))
            if bound and contexts[batch].set_input_shape(INPUT_NAME, shape):
                return
        del contexts[batch]
        raise self._library.failure(DeviceError, f"prepare for a batch of {batch}")

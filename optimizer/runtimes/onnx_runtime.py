"""onnxruntime on the CPU."""

from pathlib import Path

import onnx

from optimizer.runtimes.runtime import Program, Runtime

_WORKER = Path(__file__).with_name("worker.py")


class OnnxRuntime(Runtime):
    name = "onnxruntime"

    def worker(self) -> Path:
        return _WORKER

    def output_types(self) -> dict[str, str]:
        """Of the loaded model, as in `tensor(float)`."""
        assert self._loaded is not None
        return self._ask(self._loaded, "types")[1]

    def serialized(self, program: Program) -> bytes:
        listed, more = {info.name for info in program.proto.graph.output}, onnx.ModelProto()
        for name in dict.fromkeys(program.tensors):
            if name not in listed:
                more.graph.output.add(name=name)
        # Protobuf merges messages that follow each other, so the model need not be copied.
        return program.proto.SerializeToString() + more.SerializeToString()

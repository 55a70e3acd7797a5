"""The child process that holds a vendor's compiler: `python worker.py qnn|rknn [MODEL [KEY=VALUE...]]`.

It is run by path, perhaps by another Python, and imports nothing of ours. It writes into its working
directory. The pairs name the chip. Without a model it only looks for the compiler.
"""

from __future__ import annotations

import os
import sys
import threading
from importlib import import_module
from importlib.util import find_spec

FOUND = "the compiler is here"
DATASET = "dataset.txt"  # lists the samples for an int8 build, if it is one


def qnn(model: str, chip: dict[str, str]) -> int:
    import onnxruntime
    import onnxruntime_qnn as plugin

    onnxruntime.disable_telemetry_events()
    onnxruntime.register_execution_provider_library(plugin.EP_NAME, plugin.get_library_path())
    os.mkdir("graphs")
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("ep.context_enable", "1")
    options.add_session_config_entry("ep.context_file_path", os.path.abspath("context.onnx"))
    effort = {"htp_graph_finalization_optimization_mode": "1"}  # the least, since nobody will run it
    graphs = {"dump_json_qnn_graph": "1", "json_qnn_graph_dir": os.path.abspath("graphs")}
    trace = {"enable_framework_op_trace": "1", "framework_op_trace_dir": os.getcwd()}
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plugin.EP_NAME]
    options.add_provider_for_devices(
        devices, {"backend_path": plugin.get_qnn_htp_path(), **chip, **effort, **graphs, **trace}
    )
    onnxruntime.InferenceSession(model, options)
    return 0


def rknn(model: str, chip: dict[str, str]) -> int:
    from rknn.api import RKNN

    toolkit = RKNN(verbose=True)  # only then does it print its layers
    toolkit.config(**chip)
    dataset = DATASET if os.path.exists(DATASET) else None
    return toolkit.load_onnx(model) or toolkit.build(do_quantization=bool(dataset), dataset=dataset)


def end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(compiler: str, model: str = "", *chip: str) -> int:
    modules, build = {"qnn": (["onnxruntime", "onnxruntime_qnn"], qnn), "rknn": (["rknn.api"], rknn)}[
        compiler
    ]
    if not model:
        print(FOUND if find_spec(modules[-1].partition(".")[0]) else "")
        return 0
    if hasattr(os, "nice"):
        os.nice(5)  # the page comes first
    try:
        # On Windows, numpy's import hangs while another thread waits on standard input.
        for name in ("numpy", *modules):
            import_module(name)
        threading.Thread(target=end_with_parent, daemon=True).start()
        return build(model, dict(pair.split("=") for pair in chip))
    except Exception as error:
        with open("error.txt", "w", encoding="utf-8", errors="replace") as file:
            file.write(str(error) or type(error).__name__)
        return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

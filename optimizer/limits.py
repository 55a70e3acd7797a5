"""The most that a model may ask of us. Each is far above what real models need."""

NODES = 2_000_000  # bodies included, and each call of a function counted as its nodes
BODY_NESTING = 30  # protobuf itself reads little more
FUNCTION_NESTING = 100
FOLLOWED_CALLS = 16  # sizes and costs stay unknown in functions that are nested deeper
RANK = 64  # of a stored tensor; numpy holds no more
OLDEST_OPSET = 7
PROTOBUF_BYTES = (1 << 31) - 1  # of one .onnx file; external data has no limit
TFLITE_BYTES = (1 << 31) - 1  # of a FlatBuffer
RULE_FILE_CHARACTERS = 1 << 20

# Past these, rewriting counts as endless. A unit of work is a step, or a node that a step makes.
WORK_PER_NODE = 30
SPARE_WORK = 5_000
ROUNDS = 200

"""Edits by hand: the first steps of a run, which change its meaning on purpose.

They are made once, before the passes, in the order of `OPTIONS`. So every name in an edit is one of the model
as loaded, and `--rename` can name an added output. `run/editing.py` checks the model that they leave.
"""

from optimizer.engine.options import Options
from optimizer.engine.rule import Fidelity, Pass

OPTIONS = ("add_output", "set", "bypass", "batch", "rename")
RULES = ("add_output", "set_attribute", "bypass_node", "change_batch", "rename_port")

PASS = Pass("edits", "Makes the edits that you asked for.", fidelity=Fidelity.EDIT)


def are_wanted(options: Options) -> bool:
    return any(getattr(options, name) for name in OPTIONS)

"""Permutes the model's inputs and outputs where that lets a Transpose cancel."""

from __future__ import annotations

from collections.abc import Mapping

from optimizer.engine.rewriter import Rewriter
from optimizer.engine.rule import Outcome, rule
from optimizer.engine.trace import bytes_moved
from optimizer.ir.graph import Node, Value
from optimizer.ir.permutation import Perm, moves_data
from optimizer.passes.layout.ports import Port, open_ports, permute_port
from optimizer.passes.transposes.families import Families, Family
from optimizer.passes.transposes.plans import Context
from optimizer.passes.transposes.proposals import Proposal
from optimizer.phrases import byte_size, counted, listed

_MOST_NAMED = 3
_LOWEST_RANK = 3  # matrices and vectors, such as token ids and scores, have no layout to choose


def free_all(rewriter: Rewriter) -> None:
    for transpose, perms in _Search(rewriter).choices():
        rewriter.attempt(choose_io_layout, transpose, perms)


def tell_saving(rewriter: Rewriter) -> None:
    """What callers could save by passing and taking another layout."""
    if rewriter.options.io_layout == "keep" and (choices := _Search(rewriter).choices()):
        saved = byte_size(sum(bytes_moved(transpose) for transpose, _ in choices))
        ports = listed((f"`{port.name}`" for _, perms in choices for port in perms), _MOST_NAMED)
        reason = (
            f"--io-layout free would save {counted(len(choices), 'Transpose')} and {saved} moved in each "
            f"run, if callers used another layout for {ports}."
        )
        rewriter.remark("", reason, notice=True)


@rule()
def choose_io_layout(transpose: Node, rewriter: Rewriter, perms: Mapping[Port, Perm]) -> Outcome:
    """With --io-layout free, inputs and outputs take the layout that lets a Transpose go."""
    for port, perm in perms.items():
        permute_port(rewriter, port, perm)
    changes = listed(f"the {port} by {list(perm)}" for port, perm in perms.items())
    return f"Transpose {changes}, so that {transpose.label} can go."


class _Search:
    """Finds the Transposes that only the model's inputs or outputs block, on either side."""

    def __init__(self, rewriter: Rewriter) -> None:
        self.main = rewriter.graph.main
        self.families = Families(self.main, rewriter.options)
        self.context = Context(rewriter.opset, rewriter.options, may_change_operators=False)
        self.ports: dict[Value, Port] = {
            port.value: port
            for port in open_ports(rewriter)
            if (port.value.rank or 0) >= _LOWEST_RANK and not port.is_listed_twice
        }
        self.taken: set[Family] = set()  # what an earlier choice will change
        self.held: set[tuple[Node, Perm]] = set()  # on a side that is known not to move; keeps this linear

    def choices(self) -> list[tuple[Node, dict[Port, Perm]]]:
        found = []
        for node in sorted(self.main.nodes, key=lambda node: (node.position, node.id)):
            if self.families.perm_of_link(node) is not None:
                family = self.families.of(node.output)
                sides = ((node.output, family.root), (family.root, node.output))
                if perms := next(filter(None, (self._side(family, *side) for side in sides)), None):
                    found.append((node, perms))
        return found

    def _side(self, family: Family, member: Value, other: Value) -> dict[Port, Perm] | None:
        """The perms of the ports that give `member` and its region the layout of `other`."""
        entered: list[tuple[Node, Perm]] = []

        def admits(node: Node, perm: Perm) -> bool:
            entered.append((node, perm))
            return True

        if family in self.taken:
            return None
        proposal = Proposal(self.families, self.context, admits=admits)
        perms: dict[Port, Perm] = {}
        checked = 0
        for _ in proposal.steps(family, family.layout(other), [member]):
            holds = [hold for hold in proposal.holds[checked:] if moves_data(hold.value.shape, hold.perm)]
            checked = len(proposal.holds)
            is_free = all(hold.node is None and hold.value in self.ports for hold in holds)
            if not is_free or (entered and entered[-1] in self.held):
                self.held.update(entered)
                return None
            perms.update((self.ports[hold.value], hold.perm) for hold in holds)
        if not perms or not self.taken.isdisjoint(proposal.reached):
            self.held.update(entered)
            return None
        self.taken.update(proposal.reached)
        return perms

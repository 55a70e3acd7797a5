"""A tab of the sidebar that is written in Python alone. docs/architecture.md has an example."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from dash import Dash, Input, Output, State, dcc, html, no_update
from dash.exceptions import PreventUpdate

from optimizer.errors import InputError
from viewer import bridge
from viewer.background import job
from viewer.components import prose
from viewer.endpoints import panel_modules
from viewer.sessions import Session

F = TypeVar("F", bound=Callable[..., Any])

_POLL_MILLISECONDS = 100


class Panel:
    """`components()` is called when the tab is shown on a new run.

    The inputs `run`, `step` and `selection` follow the page only while the tab is shown and the passes
    are done. With an `option`, the tab is there only for runs that have it set.
    """

    def __init__(
        self,
        id: str,
        title: str,
        components: Callable[[], Any],
        order: int = 60,
        wide: bool = False,
        option: str = "",
    ) -> None:
        self.id = id
        self.tab = {"id": id, "title": title, "order": order, "wide": wide, "option": option}
        self.run, self.step, self.selection = (Input(f"{id}-{name}", "data") for name in bridge.STATE)
        self._components = components
        self._progress: list[Any] = []
        self._callbacks: list[tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]] = []

    def callback(self, *dependencies: Any, **settings: Any) -> Callable[[F], F]:
        """As `dash.callback`, but the function gets the `Session` of the run before its other arguments."""

        def register(function: F) -> F:
            def call(*values: Any) -> Any:
                with bridge.using(values[-1]) as session:
                    return function(session, *values[:-1])

            self._callbacks.append((call, (*dependencies, State(f"{self.id}-run", "data")), settings))
            return function

        return register

    def slow_callback(self, output: Output, *inputs: Input | State) -> Callable[[F], F]:
        """Runs `function(session, job, *values)` in a thread, once per run and values, with a spinner.

        It may set `job.progress` to a text, and should end once `job.is_set()`: nobody is waiting then.
        With `n_clicks` among the inputs it waits for a click.
        """
        name = f"{self.id}-work-{len(self._progress)}"
        timer = dcc.Interval(id=f"{name}-timer", interval=_POLL_MILLISECONDS, max_intervals=0, n_intervals=0)
        self._progress.append(html.Div([html.Div(id=name, role="status"), timer], className="work"))
        clicks = [place for place, each in enumerate(inputs) if each.component_property == "n_clicks"]

        def register(function: F) -> F:
            @self.callback(
                output,
                Output(name, "children"),
                Output(f"{name}-timer", "max_intervals"),
                Input(f"{name}-timer", "n_intervals"),
                Input(f"{self.id}-shown", "data"),
                *inputs,
            )
            def poll(session: Session, polls: int, shown: bool, *values: Any) -> tuple[Any, Any, Any]:
                if not shown or (clicks and not any(values[place] for place in clicks)):
                    raise PreventUpdate
                work = job(session, (name, repr(values)), lambda job: [function(session, job, *values)])
                try:
                    answer = work.poll()
                except InputError as error:
                    return None, html.Div(prose(str(error)), className="notice bad"), no_update
                if answer:
                    return answer[0], None, no_update
                spinner = [html.Span(className="spinner"), work.progress or "Working…"]
                return None, html.Div(spinner, className="row muted"), polls + 1

            return function

        return register

    def body(self) -> html.Div:
        """What is there before the tab is shown."""
        stores = [dcc.Store(id=f"{self.id}-{name}") for name in (*bridge.STATE, "shown", "opened")]
        waiting = html.P("The passes are still running.", className="empty")
        return html.Div(
            [waiting, html.Div(id=f"{self.id}-content", className="dash-content"), *stores],
            id=f"{self.id}-panel",
            className="tab-body dash-panel",
            role="tabpanel",
            hidden=True,
        )

    def connect(self, app: Dash) -> None:
        @app.callback(
            Output(f"{self.id}-content", "children"),
            Input(f"{self.id}-opened", "data"),
            prevent_initial_call=True,
        )
        def fill(_: str) -> list[Any]:
            components = self._components()
            return [*self._progress, *(components if isinstance(components, list) else [components])]

        for function, dependencies, settings in self._callbacks:
            acts_only = not any(isinstance(each, Output) for each in dependencies)
            app.callback(*dependencies, **{"prevent_initial_call": acts_only, **settings})(function)


def all_panels() -> list[Panel]:
    found = (each for module in panel_modules() for each in vars(module).values() if isinstance(each, Panel))
    return list(dict.fromkeys(found))

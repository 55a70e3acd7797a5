"""A tab of the sidebar that is written in Python alone. README.md beside this file has an example."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from dash import Dash, Input, Output, State, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from optimizer.errors import InputError
from viewer import bridge
from viewer.components import prose
from viewer.runs.background import Job, job, order
from viewer.runs.sessions import Session
from viewer.serving.endpoints import panel_modules

F = TypeVar("F", bound=Callable[..., Any])

_POLL_MILLISECONDS = 100
_CLICKS = ("n_clicks", "submitted")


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
        self.shown = Input(f"{id}-shown", "data")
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

    def slow_callback(self, output: Output, *inputs: Input | State, name: str = "") -> Callable[[F], F]:
        """Runs `function(session, job, *values)` in a thread, with a spinner.

        It may set `job.progress` to a text, and should end once `job.is_set()`. With a button's `n_clicks` or
        a form's `submitted` among the inputs, only a click starts it. It then runs until it ends or is
        cancelled, whatever the page does, and is `session.memory.orders[name]`. Any other runs once per run
        and values.
        """
        name = name or f"{self.id}-work-{len(self._progress)}"
        clicks = [str(each) for each in inputs if each.component_property in _CLICKS]
        timer = dcc.Interval(id=f"{name}-timer", interval=_POLL_MILLISECONDS, max_intervals=0, n_intervals=0)
        cancel = html.Button("Cancel", id=f"{name}-cancel", hidden=True)
        self._progress.append(html.Div([html.Div(id=name, role="status"), cancel, timer], className="work"))

        def register(function: F) -> F:
            def job_for(session: Session, values: tuple[Any, ...]) -> Job[list[Any]] | None:
                def work(running: Job[list[Any]]) -> list[Any]:
                    return [function(session, running, *values)]

                if not clicks:
                    return job(session, (name, repr(values)), work)
                if any(each["value"] and each["prop_id"] in clicks for each in ctx.triggered):
                    return order(session, name, repr(values), work)
                return session.memory.orders.get(name)

            @self.callback(
                output,
                Output(name, "children"),
                Output(f"{name}-cancel", "hidden"),
                Output(f"{name}-timer", "max_intervals"),
                Input(f"{name}-timer", "n_intervals"),
                self.shown,
                *inputs,
            )
            def poll(session: Session, polls: int, shown: bool, *values: Any) -> tuple[Any, ...]:
                if not shown or (work := job_for(session, values)) is None:
                    raise PreventUpdate
                if clicks and work.is_running:
                    bridge.announce_work(name)
                try:
                    answer = work.poll()
                except InputError as error:
                    return no_update, html.Div(prose(str(error)), className="notice bad"), True, no_update
                if answer or (clicks and work.is_set()):
                    return answer[0] if answer else no_update, None, True, no_update
                spinner = html.Div(
                    [html.Span(className="spinner"), work.progress or "Working…"], className="row muted"
                )
                return no_update if clicks else None, spinner, not clicks, polls + 1

            @self.callback(Input(f"{name}-cancel", "n_clicks"))
            def stop(session: Session, clicked: int | None) -> None:
                if clicked and (work := session.memory.orders.get(name)) is not None:
                    work.set()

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

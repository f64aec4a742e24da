"""What the user does to a plan and a selection, whether by a button, a key or a click in the graph.

These may raise. The widget that calls one wraps it in `state.action`, which turns the error into a notice.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import core
from core import internal

from . import bound_fields, node_filters, state
from .graph import selection
from .graph.cache import graph_key, outline_of
from .graph.colouring import COLOURINGS, plain_colouring
from .graph.selection import NodeSelection
from .text import count
from .work import edits
from .work.bench import Bench
from .work.bench.document import WholePlan
from .work.jobs import fixing, measuring, placing
from .work.wording import in_app, short_names

REPLAYED = "The locked plan is replayed as recorded, until you edit it."
_ABOUT_SPEED = ("fusion_broken", "cpu_fallback")  # Warnings that more fp32 can cause.


def _changed(before: core.Plan, after: core.Plan, moved: Sequence[str]) -> str:
    computing = sum(before.nodes[key].precision != after.nodes[key].precision for key in moved)
    storing = sum(before.integer_weights.get(key) != after.integer_weights.get(key) for key in moved)
    words = [f"{count(computing, 'node')} changed precision."] * bool(computing)
    words += [f"The weights of {count(storing, 'node')} changed type."] * bool(storing)
    return " ".join(words) or "No node changed precision."


@contextmanager
def reported(
    done: str, targets: tuple[str, ...] | None = None, *, quietly: bool = False, with_options: bool = False
) -> Iterator[Bench]:
    """Change the plan, then say how many nodes that affected.

    With `quietly`, new warnings are left out. With `with_options`, it names each option that changed.
    """
    bench = state.bench()
    with bench.document.changing():
        before, others = bench.plan, {one: one.plan for one in bench.components.values() if one is not bench}
        yield bench
        after = bench.plan
    moved = changed = edits.moved(before, after)
    tone = "info"
    if targets is None:
        reach = _changed(before, after, moved)
    else:
        moved = sorted(set(moved).difference(targets), key=outline_of(bench).index.__getitem__)
        reach = f"{count(len(moved), 'other node')} changed with it." if moved else "No other node changed with it."
    words = [done, reach]
    names = short_names(bench.components)
    elsewhere = {names[one.name]: len(edits.moved(plan, one.plan)) for one, plan in others.items()}
    if listed := ", ".join(f"{amount:,} in {name}" for name, amount in elsewhere.items() if amount):
        words.append(f"Nodes that changed in other components: {listed}.")
    if with_options and (options := edits.changed_options(before, after)):
        words.insert(1, f"Changed: {', '.join(options)}.")
    fresh = [warning for warning in after.warnings if warning not in before.warnings]
    # A plan lists only its first few warnings. So after a safer edit, a "new" one may just have moved up the list.
    safer = changed and not any(after.nodes[key].is_low or key in after.integer_weights for key in changed)
    if safer:
        fresh = [one for one in fresh if isinstance(one, core.Diagnostic) and one.code in _ABOUT_SPEED]
    if before.replayed and not after.replayed:
        words.append("The locked plan was resolved anew from its overrides.")
    elif fresh and not quietly:
        tone = "warn"
        words.append(in_app(fresh[0]))
    state.tell(tone, " ".join(words).strip(), tuple(moved))
    view = state.session().view
    if view.colouring == plain_colouring(before) == "Intent":
        view.colouring = plain_colouring(after)


def _selected(*, of_weights: bool) -> NodeSelection:
    """The selected nodes that an override of this kind means something for. With none, it says why."""
    chosen = node_filters.selected()
    ids = tuple(edits.reached(state.bench().plan, chosen.ids, of_weights=of_weights))
    if not chosen.ids:
        state.tell("info", "Select a node first.")
    elif not ids:
        lack = "weights that can be quantised" if of_weights else "fp32 value"
        state.tell("info", f"These nodes have no {lack}, so nothing to decide.")
    return NodeSelection(ids, chosen.selector)


def _done(chosen: NodeSelection, verb: str, of_weights: bool | None) -> str:
    done = f"{'Weights of ' * bool(of_weights)}{count(len(chosen.ids), 'node')} {verb}."
    return f"{chosen.selector}: {done}" if len(chosen.ids) > 1 and chosen.selector else done


def override(says: str) -> None:
    """Give the selection a colour, a low type or a type of weights."""
    of_weights = says in edits.WEIGHT_TYPES
    if (chosen := _selected(of_weights=of_weights)).ids:
        with reported(_done(chosen, f"set to {says}", of_weights), chosen.ids) as bench:
            bench.editor.edit(overrides=edits.assigned(bench.plan, chosen.ids, says, chosen.selector))


def reset(of_weights: bool | None = None) -> None:
    """Take the selection's overrides away: all, or those of one kind."""
    if (chosen := _selected(of_weights=bool(of_weights))).ids:
        with reported(_done(chosen, "reset", of_weights), chosen.ids) as bench:
            bench.editor.edit(overrides=edits.reset(bench.plan, chosen.ids, of_weights=of_weights))


def add_overrides(done: str, *overrides: core.Override) -> None:
    plan = state.bench().plan
    with reported(done, tuple(key for one in overrides for key in plan.select(one.selector))) as bench:
        bench.editor.edit(overrides=bench.plan.override(*overrides).overrides)


def edit(done: str = "", **fields: Any) -> None:
    """With no `done`, the notice names each option that changed."""
    with reported(done, with_options=not done) as bench:
        bench.editor.edit(**fields)


def restore(done: str, text: str | bytes) -> None:
    with reported(done, with_options=True) as bench:
        bench.editor.restore(text)


def apply(done: str, text: str | bytes) -> None:
    """For a plan of the model on show, which may be one component of a folder."""
    with reported(done, with_options=True) as bench:
        bench.editor.apply(text)


def replay(plan: WholePlan) -> None:
    state.bench().transfers.replay(plan)
    tell_loaded(REPLAYED, plan.warnings[:2])


def tell_loaded(done: str, warnings: Sequence[str]) -> None:
    """Say what was loaded from a file, with the warnings from reading it."""
    if done or warnings:
        state.tell("warn" if warnings else "good", " ".join((done, *map(in_app, warnings))).strip())


def remove_overrides() -> None:
    with reported("Overrides removed.") as bench:
        bench.editor.edit_each(lambda *_: {"overrides": ()})


def undo() -> None:
    if state.bench().editor.past:
        with reported("Undone.", with_options=True) as bench:
            bench.editor.undo()


def redo() -> None:
    if state.bench().editor.future:
        with reported("Redone.", with_options=True) as bench:
            bench.editor.redo()


def run(profile: bool = False, place: placing.Place | None = None) -> None:
    """While the graph is coloured by time, a run is profiled too, so that the colours are of the current plan."""
    session = state.session()
    bound_fields.commit()
    profile = profile or (session.page, session.view.colouring) == ("graph", "Time")
    measuring.run(state.bench(), place, profile=profile)


def run_on_device(profile: bool = False) -> None:
    """Run on the target's device if the plan has a result there, which no other run could replace."""
    run(profile, placing.own(state.bench()))


def see_outputs() -> None:
    """Go to the Outputs page, with a run of the current plan on the current inputs."""
    bench = state.bench()
    if bench.runs.current() is None:
        bound_fields.commit()
        measuring.run_next(bench)
    go("outputs")


def fuse() -> None:
    """Take the offer to fuse. That makes another model, so it is run at once."""
    edit("The plan is fused; Undo takes that back.", fuse=True)
    bound_fields.commit()
    if state.session().page != "export":  # That page starts the check by itself.
        measuring.run_next(state.bench())


def fix() -> None:
    bound_fields.commit()
    fixing.start(state.bench())


def measure_colouring() -> None:
    """Start the measurement that the graph's colouring lacks, if it lacks one."""
    bench, name = state.bench(), state.session().view.colouring
    if (needs := COLOURINGS[name](bench).needs) and not bench.jobs.awaits(needs):
        begin = {"blame": measuring.blame, "ranges": measuring.measure_ranges, "profile": measuring.profile}[needs]
        if not bench.jobs.start_or_queue(needs, lambda: begin(bench)):
            state.tell("info", f"{name} is measured next, when the job under way has ended.")


def show_component(name: str) -> Bench:
    """Switch this tab to another component of its folder."""
    session = state.session()
    session.view.component = name
    bench = session.attach(state.bench())
    leave_other_graph()
    return bench


def leave_other_graph() -> None:
    """Forget what the tab has selected in a graph that it no longer shows."""
    view, key = state.session().view, graph_key(state.bench())
    if view.graph != key:
        view.graph, view.selection = key, NodeSelection()
        view.focus = view.reveal = view.excerpt = view.added = view.editing = view.point = None


def reveal(node_id: str) -> None:
    """Scroll the graph to a node, drawing another part of the model if that is what it takes."""
    bench, view = state.bench(), state.session().view
    outline = outline_of(bench, view.shapes)
    if node_id not in outline.index:
        raise core.InputError(f"'{node_id}' is not in the graph at this opset. Run blame again.")
    at = outline.stand_in(outline.index[node_id])
    if at in outline.hidden:
        view.shapes, view.excerpt = True, None
        outline = outline_of(bench, shapes=True)
    if (view.excerpt is None and not outline.fits) or at not in outline.shown(view.excerpt):
        view.excerpt = None if outline.fits else outline.around(at)
    view.focus, view.reveal = node_id, (outline.nodes[at].id, uuid.uuid4().hex)


def select(chosen: NodeSelection, *, scroll: bool = True, panel: str | None = "Node") -> None:
    view = state.session().view
    view.selection, view.focus, view.added = chosen, chosen.ids[0] if chosen.ids else None, None
    if chosen.ids and panel:
        view.panel = panel
    if chosen.ids and scroll:
        outline = outline_of(state.bench(), view.shapes)
        places = ((key, outline.index.get(key)) for key in chosen.ids)
        reveal(next((key for key, at in places if outline.has_box(at)), chosen.ids[0]))


def show_cause(suspect: internal.Suspect) -> None:
    select(NodeSelection(tuple(dict.fromkeys((suspect.id, *suspect.members)))), panel=None)


def select_matching(selector: str) -> None:
    select(selection.matching(state.bench().plan, selector))


def select_twins() -> None:
    bench, view, ids = state.bench(), state.session().view, node_filters.selected().ids
    found, focus = selection.twins(outline_of(bench), bench.plan, ids), view.focus
    if len(found.ids) == len(ids):
        state.tell("info", "No other layer has such a node." if found.ids else "Select a node first.")
    else:
        select(found, scroll=False)
        view.focus = focus


def go(page: str, panel: str | None = None) -> None:
    state.session().goto = page
    if panel:
        state.session().view.panel = panel

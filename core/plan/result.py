"""The base of results that come with a plan."""

from collections.abc import Callable
from typing import Any, Self

from pydantic import PrivateAttr

from ..errors import InputError
from ..model.model import Model
from ..record import Record
from .plan import Plan
from .replay import parse_plan


class _Slot:
    """Holds the plan, or a function that makes it. Results compare and pickle by their fields alone."""

    def __init__(self, plan: Plan | Callable[[], Plan] | None = None) -> None:
        self.plan = plan

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Slot)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Slot, ()


class WithPlan(Record):
    """`plan` is the result's plan, ready to edit or export. `plan_json` is its locked form, which is what is stored."""

    plan_json: str
    _slot: _Slot = PrivateAttr(default_factory=_Slot)

    @classmethod
    def of(cls, plan: Plan, **fields: Any) -> Self:
        result = cls(plan_json=plan.to_json(), **fields)
        result._slot.plan = plan
        return result

    @property
    def plan(self) -> Plan:
        if callable(self._slot.plan):
            self._slot.plan = self._slot.plan()
        if self._slot.plan is None:
            raise InputError("This result was read from JSON, without its model. Give `plan_json` to `parse_plan`.")
        return self._slot.plan


def link_model(result: object, model: Callable[[], Model]) -> None:
    """Lets a result from another process, and the results inside it, replay their plans when they are asked for."""
    if isinstance(result, WithPlan):
        text = result.plan_json
        result._slot.plan = lambda: parse_plan(model(), text)
        for _, value in result:
            for inner in value if isinstance(value, tuple) else (value,):
                link_model(inner, model)

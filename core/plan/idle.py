"""What a command does with a model in which there is nothing to convert, before it makes any input."""

from ..diagnostics import Diagnostic
from ..errors import InputError
from .plan import Plan, lowers_something, rules_of
from .warnings.converted import refuse_converted
from .warnings.idle import nothing_to_convert


def why_idle(plan: Plan) -> Diagnostic | None:
    """The message, if the plan lowers nothing, and no other plan with these options would."""
    return None if lowers_something(plan) else nothing_to_convert(rules_of(plan), plan.options)


def refuse_idle(plan: Plan) -> None:
    """For a search, which would have nothing to choose from."""
    if message := why_idle(plan):
        refuse_converted(plan.model, lowers_more=False)
        raise InputError(message)

"""How a run, or a part of one, declares the grammar rules that it handles."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeVar

# Stands after a last line that stops in a digit with no newline, so that half a number is no number.
CUT_MARK = "…"
Method = TypeVar("Method", bound=Callable[..., Any])


class Reply(Enum):
    NEXT_RUN = "this event begins the next run"
    DECLINED = "this line is not ours after all"


@dataclass(frozen=True, slots=True)
class Handler:
    part: str  # the run's attribute whose method it is, or "" for the run itself
    method: Callable[..., Reply | None]
    parameters: Mapping[str, Any]  # with their defaults


def on(*rules: str) -> Callable[[Method], Method]:
    """Declare a method as the handler of these rules. An override in a subclass inherits the declaration.

    Its parameters name what it wants: fields of the rule, `text`, `rule`, or a JSON record's `values`.
    A field that only some of the rules have needs a default.
    """

    def declare(method: Method) -> Method:
        vars(method)["handles"] = rules
        return method

    return declare


def handlers_of(run: type, parts: Mapping[str, type], offered: Mapping[str, list[set[str]]]) -> dict[str, Handler]:
    """By rule. `offered` has the fields of each rule, and a handler that names an unknown rule or field is an error."""
    handlers: dict[str, Handler] = {}
    for part, owner in (("", run), *parts.items()):
        for method, rules in _declared(owner):
            handler = Handler(part, method, _checked(method, rules, offered))
            handlers |= dict.fromkeys(rules, handler)
    return handlers


def _declared(owner: type) -> Iterator[tuple[Callable[..., Any], Sequence[str]]]:
    for base in reversed(owner.__mro__):
        for name, declared in vars(base).items():
            if rules := getattr(declared, "handles", ()):
                yield getattr(owner, name), rules


def _checked(method: Callable[..., Any], rules: Sequence[str], offered: Mapping[str, list[set[str]]]) -> dict[str, Any]:
    if unknown := [rule for rule in rules if rule not in offered]:
        raise TypeError(f"{method.__qualname__} handles {unknown[0]}, which is no rule of its family")
    _, *parameters = inspect.signature(method).parameters.values()
    for parameter in parameters:
        has_it = [parameter.name in fields for rule in rules for fields in offered[rule]]
        if not (all(has_it) if parameter.default is parameter.empty else any(has_it)):
            raise TypeError(f"{method.__qualname__} wants {parameter.name}, which is no field of {' or '.join(rules)}")
    return {parameter.name: parameter.default for parameter in parameters}

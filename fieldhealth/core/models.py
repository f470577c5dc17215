"""The base of every settings model, which turns pydantic's validation errors into fieldhealth's own."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from fieldhealth.core.errors import Code, ConfigError, Problem, suggest
from fieldhealth.core.text import quoted

M = TypeVar("M", bound="Model")
P = ParamSpec("P")
T = TypeVar("T")

_EXPECTED = {
    "string_type": "text; a word such as null or true needs quotes",
    "too_short": "a list of one or more",
    "dict_type": "a mapping of keys to values",
    "model_type": "a mapping of keys to values",
    "list_type": "a list",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "int_type": "a whole number",
    "int_parsing": "a whole number",
    "int_from_float": "a whole number",
}


class Model(BaseModel):
    """A model is frozen and refuses unknown keys. A bad setting raises `ConfigError` on construction."""

    __slots__ = ("_derived",)  # Unlike an attribute, a slot is not copied, compared or pickled.

    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, defer_build=True, protected_namespaces=()
    )

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        return ((key, value) for key, value in self if key in self.model_fields_set)

    if not TYPE_CHECKING:  # Type checkers derive the signature from the fields.

        def __init__(self, /, *values: Any, **settings: Any) -> None:
            fields = type(self).model_fields
            if values:
                positional = [name for name, field in fields.items() if field.kw_only is False]
                given = dict(zip(positional, values, strict=False))
                if len(values) > len(positional) or given.keys() & settings.keys():
                    by_position = ", ".join(positional) or "nothing"
                    raise TypeError(f"{type(self).__name__} takes {by_position} by position, the rest by name")
                settings |= given
            try:
                super().__init__(**settings)
            except ValidationError as error:
                found = (problem for detail in error.errors() for problem in _explain(detail, list(fields)))
                raise ConfigError(*found) from None


def kept_on_model(function: Callable[Concatenate[M, P], T]) -> Callable[Concatenate[M, P], T]:
    """Cache a function of a model for as long as that model lives."""

    @wraps(function)
    def kept(model: M, /, *arguments: P.args, **named: P.kwargs) -> T:
        derived: dict[object, T] = getattr(model, "_derived", {})
        if (key := (function, arguments, *named.items())) not in derived:
            object.__setattr__(model, "_derived", derived)  # The function may keep other values.
            derived[key] = function(model, *arguments, **named)
        return derived[key]

    return kept


def listed(value: Any) -> Any:
    """One value stands for a list of one."""
    if isinstance(value, str | bytes | dict) or not isinstance(value, Collection | Iterator):
        return [value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, Sequence) else list(value)


# What a caller may pass is wider than what the model keeps.
if TYPE_CHECKING:
    Texts = str | Sequence[str]
else:
    Texts = Annotated[tuple[str, ...], BeforeValidator(listed, json_schema_input_type=str | list[str])]


def text_or(model: type[Model]) -> Any:
    """Return the type of a setting that is text or a mapping. A plain union would report each fault twice."""

    def choose(value: Any) -> Any:
        if isinstance(value, dict):
            return model(**value)
        if value is None or isinstance(value, list | tuple | bool):
            raise ConfigError.of(Code.VALUE, f"{_describe(value)} does not fit here", "Give text or a mapping.")
        return value if isinstance(value, model) else str(value)

    return Annotated[str | model, BeforeValidator(choose)]


def _describe(value: Any) -> str:
    if isinstance(value, list | tuple) and not value:
        return "empty"
    return {type(None): "an empty value", dict: "a mapping", list: "a list"}.get(type(value)) or quoted(value)


def _explain(detail: ErrorDetails, known: list[str]) -> Iterator[Problem]:
    keys, kind, value = detail["loc"], detail["type"], detail["input"]
    key = next((part for part in reversed(keys) if isinstance(part, str)), "")
    error = detail.get("ctx", {}).get("error")
    if isinstance(error, ConfigError):
        for inner in error.problems:
            yield Problem(inner.code, inner.message, inner.hint, (*keys, *inner.keys))
    elif kind == "extra_forbidden":
        yield Problem(Code.UNKNOWN_KEY, f"unknown key {quoted(key)}", suggest(key, known, "keys"), keys)
    elif kind == "missing":
        yield Problem(Code.MISSING_KEY, f"{key} is missing", f"Add {key}: ...", keys)
    else:
        wanted = f"It must be {_EXPECTED[kind]}" if kind in _EXPECTED else detail["msg"]
        hint = wanted.replace("Input should", "It must").replace("String should", "It must")
        yield Problem(Code.VALUE, f"{key} cannot be {_describe(value)}", f"{hint}.", keys)

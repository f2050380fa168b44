"""A function's schemas, from its type hints and docstring, and its arguments from JSON."""

import functools
import inspect
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import docstring_parser
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from ._call import Output, ToolError

_ABSENT = object()


class _Untitled(GenerateJsonSchema):
    """A title that repeats its key only costs tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        signature = inspect.signature(function, eval_str=True)
        documented = function.func if isinstance(function, functools.partial) else function
        self._bound = _bound_keywords(function)
        expanded = (each for parameter in signature.parameters.values() for each in _expand_unpacked(parameter))
        parameters = [each for each in expanded if each.name not in self._bound]
        self._positional = [each.name for each in parameters if each.kind is Parameter.POSITIONAL_ONLY]
        self.names = [each.name for each in parameters if each.kind is not Parameter.VAR_KEYWORD]
        self._adapter = TypeAdapter[dict[str, Any]](_collector(parameters))
        self.input_schema = self._adapter.json_schema(schema_generator=_Untitled)
        if any(each.kind is Parameter.VAR_KEYWORD and each.annotation is Parameter.empty for each in parameters):
            self.input_schema["additionalProperties"] = True
        self.output_schema = output_schema(signature.return_annotation)
        self.description = self._read_docstring(inspect.getdoc(documented) or "")

    def _read_docstring(self, text: str) -> str:
        """Moves what it says of the parameters into the schema, and gives the rest."""
        docstring = docstring_parser.parse(text)
        properties = self.input_schema["properties"]
        if not docstring.params:
            return text
        for parameter in docstring.params:
            if parameter.arg_name in properties and parameter.description:
                properties[parameter.arg_name].setdefault("description", parameter.description)
        docstring.meta = [part for part in docstring.meta if part not in docstring.params]
        return docstring_parser.compose(docstring).strip()

    def bind(self, json: str) -> tuple[list[object], dict[str, object]]:
        """The arguments as the types that the function declares."""
        try:
            keywords = self._adapter.validate_json(json)
        except ValidationError as error:
            raise invalid_arguments(error) from error
        if taken := self._bound & keywords.keys():
            raise ToolError(f"invalid arguments:\n- args.{min(taken)}: it cannot be set", kind="invalid_arguments")
        return [keywords.pop(name) for name in self._positional], keywords


def _bound_keywords(function: object) -> set[str]:
    """What a partial has bound is not the model's to change, under any number of decorators."""
    if isinstance(function, functools.partial):
        return function.keywords.keys() | _bound_keywords(function.func)
    wrapped = getattr(function, "__wrapped__", None)
    return set() if wrapped is None else _bound_keywords(wrapped)


def _expand_unpacked(parameter: Parameter) -> list[Parameter]:
    """`**options: Unpack[Options]` as the keywords that it stands for."""
    if typing.get_origin(parameter.annotation) is not typing.Unpack:
        return [parameter]
    [members] = typing.get_args(parameter.annotation)
    keywords = []
    for name, hint in typing.get_type_hints(members).items():
        default = Parameter.empty if name in members.__required_keys__ else _ABSENT
        keywords.append(Parameter(name, Parameter.KEYWORD_ONLY, annotation=hint, default=default))
    return keywords


def invalid_arguments(error: ValidationError) -> ToolError:
    faults = (f"- args.{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:8])
    return ToolError("\n".join(["invalid arguments:", *faults]), kind="invalid_arguments")


def _collector(parameters: list[Parameter]) -> Any:
    """A function with these parameters that gives back its arguments, so that pydantic only converts them."""

    def collect(**keywords: object) -> dict[str, object]:
        return {name: value for name, value in keywords.items() if value is not _ABSENT}

    for parameter in parameters:
        if parameter.kind is Parameter.VAR_POSITIONAL:
            raise TypeError(f"a tool's arguments have names, and *{parameter.name} has none")
    named = [
        each if each.kind is Parameter.VAR_KEYWORD else each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters
    ]
    vars(collect)["__signature__"] = inspect.Signature(named)
    collect.__annotations__ = {each.name: each.annotation for each in named if each.annotation is not Parameter.empty}
    return collect


def output_schema(annotation: Any) -> dict[str, Any] | None:
    if annotation is Parameter.empty or annotation is Output or Output in typing.get_args(annotation):
        return None
    try:
        return TypeAdapter(annotation).json_schema(mode="serialization", schema_generator=_Untitled)
    except PydanticUserError:
        # The schema only tells the model what to expect. A result with no JSON form fails its own call.
        return None

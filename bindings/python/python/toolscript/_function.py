"""A function's schemas, from its type hints and docstring, and its arguments from JSON."""

import functools
import inspect
import typing
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import docstring_parser
from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from ._call import Output, ToolError


class _Untitled(GenerateJsonSchema):
    """A title that repeats its key only costs tokens."""

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        signature = inspect.signature(function, eval_str=True)
        documented = function.func if isinstance(function, functools.partial) else function
        # What a partial has bound is not the model's to change.
        bound = function.keywords if isinstance(function, functools.partial) else {}
        parameters = [each for each in signature.parameters.values() if each.name not in bound]
        self._positional = [each.name for each in parameters if each.kind is Parameter.POSITIONAL_ONLY]
        self._adapter = TypeAdapter[dict[str, Any]](_collector(parameters))
        self.input_schema = self._adapter.json_schema(schema_generator=_Untitled)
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
        return [keywords.pop(name) for name in self._positional], keywords


def invalid_arguments(error: ValidationError) -> ToolError:
    faults = (f"- args.{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:8])
    return ToolError("\n".join(["invalid arguments:", *faults]), kind="invalid_arguments")


def _collector(parameters: list[Parameter]) -> Any:
    """A function with these parameters that gives back its arguments, so that pydantic only converts them."""

    def collect(**keywords: object) -> dict[str, object]:
        return keywords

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
    if any(annotation is unknown for unknown in (Parameter.empty, Output)) or Output in typing.get_args(annotation):
        return None
    return TypeAdapter(annotation).json_schema(mode="serialization", schema_generator=_Untitled)

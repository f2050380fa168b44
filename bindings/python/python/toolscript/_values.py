"""The JSON form of the values that are not plain data. The native encoder asks for it."""

import math
from collections import deque

from pydantic_core import SchemaSerializer, core_schema, from_json, to_json

_ANY = SchemaSerializer(core_schema.any_schema())


def plain(value: object) -> object:
    if isinstance(value, dict) and type(value) is not dict:
        return dict(value.items())
    # NaN is kept, so that it is refused by its path and does not become null.
    json = to_json(value, by_alias=True, inf_nan_mode="constants")
    form = from_json(json)
    # Parsing keeps only one of two equal keys, so writing the result again gives fewer members.
    if json.count(b'":') > to_json(form).count(b'":'):
        raise ValueError("it has a dict with two keys that are the same as text")
    if b"null" in json:
        _restore_nan(form, _ANY.to_python(value, by_alias=True, warnings=False))
    return form


def _restore_nan(form: object, original: object) -> None:
    """A pydantic model writes null for a NaN in an untyped field, whatever `inf_nan_mode` says."""
    if isinstance(form, dict) and isinstance(original, dict):
        pairs = zip(list(form), original.values(), strict=False)
    elif isinstance(form, list) and isinstance(original, list | tuple | deque):
        pairs = zip(range(len(form)), original, strict=False)
    elif isinstance(form, list) and isinstance(original, set | frozenset):
        # A set's items cannot be paired with the list's, and one NaN anywhere is enough to have it refused.
        form.extend(item for item in original if isinstance(item, float) and not math.isfinite(item))
        return
    else:
        return
    for key, member in pairs:
        if form[key] is None and isinstance(member, float) and not math.isfinite(member):
            form[key] = member
        else:
            _restore_nan(form[key], member)

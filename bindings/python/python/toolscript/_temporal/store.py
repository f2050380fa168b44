"""A store as each value's JSON, so that only what a script changes enters the history."""

from pydantic_core import from_json, to_json


def decode_store(json: str) -> dict[str, str]:
    return {key: to_json(value).decode() for key, value in from_json(json).items()}


def encode_store(store: dict[str, str]) -> str:
    return "{" + ",".join(f"{to_json(key).decode()}:{json}" for key, json in store.items()) + "}"

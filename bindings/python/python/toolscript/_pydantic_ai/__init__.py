"""The parts of `toolscript.pydantic_ai`."""

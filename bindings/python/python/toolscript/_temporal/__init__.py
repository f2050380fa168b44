"""The parts of `toolscript.temporal`."""

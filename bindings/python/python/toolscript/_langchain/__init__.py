"""The parts of `toolscript.langchain`."""

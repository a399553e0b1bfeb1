"""An Individual with plain prompts, for LangGraph Studio. Its models come from the context."""

from burnish.programs.individual import Individual

graph = Individual().graph

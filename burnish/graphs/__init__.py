"""The LangGraph graphs: wiring only."""

"""Views of a run in other services."""

from burnish.runs.run import Observer


def trackers() -> list[Observer]:
    """The observers that the environment asks for."""
    return []

"""Views of a run in other services."""

from burnish.runs.run import Observer


def trackers() -> list[Observer]:
    """The observers that the environment asks for."""
    from langsmith.utils import tracing_is_enabled

    if tracing_is_enabled() is not True:
        return []
    from burnish.tracking.mirror import Tracker, destinations

    return [Tracker(destination) for destination in destinations()]

from tests.support.experiments import lab  # noqa: F401

"""Leaves out the tests of tracing back ends that the build does not have."""
from recorders import built_backends


def applies(item):
    marker = item.get_closest_marker("needs_backend")
    return marker is None or any(marker.args in ((), (name,)) for name in built_backends())


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)

"""The table of test suites, and the pytest code that runs it. See docs/internals/testing.md."""

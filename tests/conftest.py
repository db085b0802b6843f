import os

import pytest

pytest.register_assert_rewrite("host")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A test may skip itself for want of a tool, except in CI, which installs them all."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI skips nothing. {report.longrepr[2]}"
    return report

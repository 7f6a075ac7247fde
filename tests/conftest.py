import sys

import pytest

pytest.register_assert_rewrite("programs")

from forewarn.session import Session  # noqa: E402
from programs import Project  # noqa: E402


def pytest_runtest_setup(item):
    if sys.platform == "win32" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"needs {mark.args[0]}")


@pytest.fixture(scope="session")
def warm_session():
    with Session() as session:
        yield session


@pytest.fixture
def project(tmp_path, warm_session):
    (tmp_path / ".git").mkdir()
    return Project(tmp_path, warm_session)

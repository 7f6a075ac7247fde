import pytest


@pytest.fixture
def look(project):
    """Checks a program as an editor does, and gives its path and last outcome."""

    def look(text, change=lambda text: text):
        path = project.write("model.py", text)
        path.write_bytes(change(project.texts["model.py"]).encode())
        *_, outcome = project.session.check(path, project.settings(targets=[]), shape_hints=True)
        return path, outcome

    return look

import pytest

from covey.storage.outputs import write_output


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are built, but their files are left blank. Drawing them takes most of a report's time."""
    monkeypatch.setattr("covey.studies.reports.page.save_figure", lambda path, figure: write_output(path, "blank"))

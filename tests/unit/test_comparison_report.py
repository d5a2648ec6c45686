from benchmarks.comparison.report import remade
from benchmarks.enable import report as enable


def test_the_published_tables_and_plot_are_those_of_the_raw_results():
    for path, text in remade().items():
        assert path.read_text(encoding="utf-8") == text, "run make bench-report"


def test_the_tables_of_enable_are_those_of_its_raw_results():
    assert enable.page() == enable.PAGE.read_text()

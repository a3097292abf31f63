from flows.cli import terminal
from flows.reports.page import Section
from flows.runtime.events import Event


def test_a_name_from_the_data_gives_the_terminal_no_command(capsys):
    name = "gold\x1b[2J"
    terminal.show([Section("Model", name, [[name], [name]], items=[name])])
    with terminal.progress_display() as show:
        show(Event(warning=name))
    shown = "".join(capsys.readouterr())
    assert shown.count("gold [2J") == 5

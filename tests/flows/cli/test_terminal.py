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


def test_a_path_wider_than_the_screen_can_be_copied_whole(capsys):
    path = ".nwfed/" + "participant-shop/" * terminal.out.width + "scores.csv"
    terminal.show([Section("Prediction", f"The scores are in {path}")])
    assert capsys.readouterr().out.splitlines()[-2:] == ["The scores are in", path]

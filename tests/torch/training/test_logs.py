import logging

from mmpre.torch import main_process_logging


def talk():
    print("printed é")
    logging.getLogger("trainer").info("informed")
    logging.getLogger("mmpre").warning("warned")


def test_rank_0_writes_prints_and_records_to_terminal_and_file(tmp_path, capsys):
    file = tmp_path / "new" / "run.log"
    handlers = list(logging.root.handlers)
    for overwrite, runs in [(False, 1), (False, 2), (True, 1)]:
        with main_process_logging(file, overwrite=overwrite):
            talk()
            last_words = [line.split()[-1] for line in file.read_text("utf-8").splitlines()]
            assert last_words == ["é", "informed", "warned"] * runs
        out, err = capsys.readouterr()
        assert (out, err.count("informed"), err.count("warned")) == ("printed é\n", 1, 1)
    assert logging.root.handlers == handlers


def test_other_ranks_only_warn_and_leave_the_file_alone(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    (tmp_path / "run.log").write_text("from rank 0")
    with main_process_logging(tmp_path / "run.log", overwrite=True):
        talk()
    out, err = capsys.readouterr()
    assert (out, err.split()[2:]) == ("", ["rank", "1", "WARNING", "warned"])
    assert (tmp_path / "run.log").read_text() == "from rank 0"

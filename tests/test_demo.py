from pgm_ext import demo


def test_demo_beats_its_baselines_and_saves_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    demo.main()
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines]
    [exact] = [float(row[1]) for row in rows if row[2:3] == ["exact"]]
    bounds = [float(row[1]) for row in rows if row[2:3] == ["lower_bound"]]
    assert len(bounds) == 3
    assert max(bounds) <= exact
    network, commonest = (int(row[-1][:-1]) for row in rows if row[:2] == ["Right", "by"])
    assert network > commonest
    tree, mean = (float(row[-1]) for row in rows if row[:2] == ["Squared", "error"])
    assert tree < mean / 2
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_demo_runs_without_matplotlib(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "find_spec", lambda name: None)
    monkeypatch.setattr(demo.digits, "_N_TRAINING", 50)
    demo.main()
    assert "install matplotlib" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())

"""Which guests the lab boots, and in which order."""

from tests.lab import plan


def test_one_module_makes_its_guest_exclusive_and_such_guests_come_last(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "CHECKOUT", tmp_path)
    (tmp_path / "test_a.py").write_text('GUEST = {"kernels": ["series"], "exclusive": True}')
    (tmp_path / "test_b.py").write_text('GUEST = {"kernels": ["series", "mainline"]}')
    guests = plan.plan([str(tmp_path)], ["series", "mainline"])
    assert [(guest.kernel, guest.exclusive, guest.targets) for guest in guests] == [
        ("mainline", False, ["test_b.py"]),
        ("series", True, ["test_a.py", "test_b.py"]),
    ]

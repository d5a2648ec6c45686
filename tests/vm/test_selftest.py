import subprocess
import sys

GUEST = {"kernels": ["series", "kasan"], "source": True}


def test_the_series_passes_its_selftest():
    selftest = "/linux/tools/testing/selftests/net/irq_suspend.py"
    done = subprocess.run([sys.executable, "-B", selftest], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "# Totals: pass:12 fail:0 xfail:0 xpass:0 skip:0" in done.stdout

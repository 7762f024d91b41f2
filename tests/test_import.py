"""Importing the package leaves out what only some calls need."""

import subprocess
import sys


def test_scipy_is_loaded_only_when_it_is_used():
    program = "import sys, slimnet; slimnet.Model; print('scipy' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout.strip() == b"False"

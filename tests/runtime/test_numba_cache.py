"""A cached kernel loads without Numba's registries, and a missing one still compiles."""

import os
import subprocess
import sys

CODE = """
import sys, calipers
from calipers.kernels import jit
jit.INTERPRETER_STEP_LIMIT = -1
values = [calipers.metrics.wer(["a b"], ["a c"])]
print(values, "numba.np.arraymath" in sys.modules)
if sys.argv[1:]:
    print(calipers.metrics.accuracy([0, 1, 1, 0], [0, 1, 0, 0]))
"""


def test_only_a_cache_miss_loads_the_registries(tmp_path):
    def run_code(*arguments):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", CODE, *arguments], env=environment, text=True)

    assert run_code() == "[0.5] True\n"
    assert run_code("then a new kernel") == "[0.5] False\n0.75\n"

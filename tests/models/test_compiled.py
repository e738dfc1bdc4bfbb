import numpy as np
import pytest

from cubeloom.compiled import compiled


def test_a_kernel_that_has_nowhere_to_be_cached_still_runs():
    namespace = {}
    exec("def double(values): return 2 * values", namespace)

    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        double = compiled(namespace["double"])

    assert list(double(np.arange(3))) == [0, 2, 4]

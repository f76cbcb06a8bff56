"""Load a kernel from Numba's disk cache without importing the compiler's implementations of Python and NumPy."""

from contextlib import suppress


def skip_registries_on_cache_hit(dispatcher: object) -> None:
    """Make the Numba `dispatcher` initialise only the runtime before it reads its cache.

    By default it imports every registry and SciPy's BLAS first, which is nearly half the cost of loading Numba. Cached
    machine code needs neither, and on a miss the compiler loads them itself. This relies on private attributes, so a
    version of Numba without them keeps its default.
    """
    with suppress(AttributeError, ImportError):
        from numba.core.runtime import rtsys

        cache = dispatcher._cache  # type: ignore[attr-defined]
        initialize_runtime, load, guard = (
            rtsys.initialize,
            cache._load_overload,
            cache._guard_against_spurious_io_errors,
        )

        def load_overload(signature: object, target_context: object) -> object:
            initialize_runtime(target_context)
            with guard():
                return load(signature, target_context)
            return None  # the guard suppressed an error

        cache.load_overload = load_overload

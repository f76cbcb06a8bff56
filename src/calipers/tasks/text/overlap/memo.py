"""Memoize computations on all the texts, across metrics and threads."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Concatenate

from calipers.partitioned.coroutines import compute_once
from calipers.tasks.text.texts import Texts

# One lock is enough, since each computation that it guards uses every core.
_LOCK = threading.RLock()


def memoize_on_texts[**P, R](function: Callable[Concatenate[Texts, P], R]) -> Callable[Concatenate[Texts, P], R]:
    """Cache the results of `function` in `texts.cache`. Its other arguments must be hashable."""

    @wraps(function)
    def get_or_compute(texts: Texts, /, *args: P.args, **kwargs: P.kwargs) -> R:
        key = (function.__module__, function.__name__, texts.tokenizer, texts.stem, *args, *kwargs.items())
        if texts.is_partitioned:  # no lock may be held during a pass
            return compute_once(texts.cache, key, lambda: function(texts, *args, **kwargs))
        if key not in texts.cache:
            with _LOCK:
                if key not in texts.cache:
                    texts.cache[key] = function(texts, *args, **kwargs)
        return texts.cache[key]

    return get_or_compute

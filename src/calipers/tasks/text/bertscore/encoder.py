"""Convert texts to token IDs, and token IDs to unit vectors."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import torch
import transformers
from huggingface_hub import constants as hub
from huggingface_hub import get_session

from calipers.arrays import Array
from calipers.errors import InputError, format_list, quote_value
from calipers.runtime.proxies import create_http_client
from calipers.tasks.text.bertscore import integers

# Tokens in a batch. Small ones stay in a processor's cache and need little padding.
_BATCH_TOKEN_COUNTS = {"cpu": 512, "mps": 4096, "cuda": 16_384}
_MAX_PADDING_SHARE = 1 / 16  # of those tokens; more costs as much as starting another batch
_DEFAULT_TOKEN_LIMIT = 512
_PER_LAYER_ATTRIBUTES = ("attention_window", "layer_types")  # Lists in a config with one entry per layer.
_IDS_ONLY = {"return_attention_mask": False, "return_token_type_ids": False}
_MAX_TIMEOUT_SECONDS = 86_400  # seconds

type _ForwardFunction = Callable[[list[Array]], list[torch.Tensor]]

# An encoder stays cached while any of its scores are referenced, so that a baseline or a second model reuses it.
ENCODER_CACHE: WeakValueDictionary[Hashable, Encoder] = WeakValueDictionary()


def load_encoder(name: str, layer: int, fast: bool) -> Encoder:
    # Training may have written a new model to the same directory.
    files = frozenset((file.resolve(), file.stat().st_mtime_ns) for file in Path(name).glob("*") if file.is_file())
    key = name, layer, fast, files
    return ENCODER_CACHE.get(key) or ENCODER_CACHE.setdefault(key, Encoder(name, layer, fast))


def select_device() -> str:
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


class Encoder:
    """The model `name`, truncated after `layer`, with its tokenizer. `fast` allows reduced precision."""

    def __init__(self, name: str, layer: int, fast: bool) -> None:
        self.device = select_device()
        self.batch_token_count = _BATCH_TOKEN_COUNTS[self.device]
        with _guard_model_loading(name):
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model, self._state_index = _load_model(name, config, layer)
        _check_tokenizer(name, self.tokenizer, config)
        self._name = name
        self._vocabulary_size = getattr(config, "vocab_size", None)
        self.precision = _select_reduced_precision(self.device, config.model_type) if fast else "float32"
        self.model = model.to(self.device, torch.bfloat16 if self.precision == "bfloat16" else torch.float32).eval()
        # Some models of other families rebuild themselves as they run, so threads cannot share them.
        self._is_thread_safe = self.device == "cpu" and config.model_type in integers.QUANTIZABLE_MODEL_TYPES
        self.token_limit = _compute_token_limit(self.tokenizer, config, model)
        # Published scores have a space before the first word, which changes its token in these vocabularies.
        self._prefix = " " if config.model_type in ("roberta", "gpt2") else ""
        marker_ids = self.tokenizer.cls_token_id, self.tokenizer.sep_token_id
        self.marker_ids = [token_id for token_id in marker_ids if token_id is not None]
        self.special_token_count = self.tokenizer.num_special_tokens_to_add()  # the length of an empty text
        self.embedding_cache: dict[bytes, torch.Tensor] = {}  # cached embeddings, by the bytes of their token IDs
        if self.precision == "int8":
            (calibration_ids,), _ = self.tokenize_texts([integers.CALIBRATION_TEXT])
            integers.quantize_model(self.model, torch.from_numpy(calibration_ids).long()[None])

    def tokenize_texts(self, texts: list[str]) -> tuple[list[Array], Array]:
        """Return the token IDs of each of `texts`, and a mask of those that were truncated to `token_limit`."""
        tokens = list(self._iterate_token_ids(texts, self.token_limit + 1))
        is_truncated = np.array([len(ids) > self.token_limit for ids in tokens])
        truncated_indices = np.flatnonzero(is_truncated)
        for index, ids in zip(
            truncated_indices,
            self._iterate_token_ids([texts[index] for index in truncated_indices], self.token_limit),
            strict=True,
        ):
            tokens[index] = ids
        # A tokenizer can have added tokens without embeddings. They fail only in a text that contains them.
        max_id = max((int(ids.max(initial=0)) for ids in tokens), default=0)
        if self._vocabulary_size is not None and max_id >= self._vocabulary_size:
            raise _create_model_error(
                f"The tokenizer of {quote_value(self._name)} gives token id {max_id:,}, "
                f"but the model has vocab_size={self._vocabulary_size:,}.",
                "Save the model with the tokenizer that it was trained with.",
            )
        return tokens, is_truncated

    def _iterate_token_ids(self, texts: list[str], max_length: int) -> Iterator[Array]:
        for start in range(0, len(texts), 1024):
            chunk = [self._prefix + text if text else "" for text in texts[start : start + 1024]]
            for ids in self.tokenizer(chunk, truncation=True, max_length=max_length, **_IDS_ONLY)["input_ids"]:
                yield np.array(ids, np.int32)

    def embed_tokens(self, tokens: Mapping[bytes, Array]) -> Iterator[dict[bytes, torch.Tensor]]:
        """Yield, batch by batch, each key of `tokens` with a matrix of the unit vectors of its tokens."""
        batches = list(self._iterate_batches(tokens))
        with _create_parallel_map(len(batches) if self._is_thread_safe else 1) as map_batches:
            results = map_batches(self._embed_batch, ([tokens[key] for key in batch] for batch in batches))
            for batch, states in zip(batches, results, strict=True):
                yield dict(zip(batch, states, strict=True))

    def _iterate_batches(self, tokens: Mapping[bytes, Array]) -> Iterator[list[bytes]]:
        """Yield the keys of `tokens` in batches of similar length, longest first."""
        sorted_keys = sorted(tokens, key=lambda key: -len(tokens[key]))
        lengths, token_budget = np.array([len(tokens[key]) for key in sorted_keys]), self.batch_token_count
        start = 0
        while start < len(sorted_keys):
            padding = np.cumsum(lengths[start] - lengths[start : start + max(1, token_budget // lengths[start])])
            batch = sorted_keys[start : start + np.count_nonzero(padding <= _MAX_PADDING_SHARE * token_budget)]
            yield batch
            start += len(batch)

    def _embed_batch(self, batch: list[Array]) -> list[torch.Tensor]:
        lengths = np.array([len(ids) for ids in batch])
        mask = np.arange(lengths.max()) < lengths[:, None]
        padded = np.full(mask.shape, self.tokenizer.pad_token_id or 0, np.int64)
        padded[mask] = np.concatenate(batch)
        with torch.inference_mode():
            ids, attention, token_indices = (
                torch.from_numpy(array).to(self.device, torch.int64) for array in (padded, mask, np.flatnonzero(mask))
            )
            try:
                states = _compute_states(self.model, self._state_index, ids, attention)
            except Exception as error:  # Each architecture raises its own types.
                raise _create_model_error(
                    f"{quote_value(self._name)} failed on texts of {lengths.max():,} tokens: {_format_cause(error)}.",
                    "Give --bertscore-model another text encoder, such as roberta-base.",
                ) from error
            states = torch.nn.functional.normalize(states.flatten(0, 1)[token_indices].float(), dim=-1)
            # Copies, so that a cached text does not retain its whole batch.
            return list(torch.split_with_sizes_copy(states, lengths.tolist()))


@contextmanager
def _create_parallel_map(
    batch_count: int,
) -> Iterator[Callable[[_ForwardFunction, Iterable[list[Array]]], Iterator[list[torch.Tensor]]]]:
    """Yield a `map` that runs batches on separate cores. Cores that share a batch synchronise at every operation."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, batch_count)
    if worker_count < 2:
        yield map
        return
    pool = ThreadPoolExecutor(worker_count, initializer=_set_thread_count, initargs=(thread_count // worker_count,))
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # the workers also changed the number that new threads start with


def _set_thread_count(count: int) -> None:
    torch.get_num_threads()  # a thread's first call resets its number to the latest that any thread set
    torch.set_num_threads(count)


def _select_reduced_precision(device: str, model_type: str) -> str:
    """Return the fastest precision on `device` that keeps the scores of `model_type` accurate."""
    if has_bfloat16(device):
        return "bfloat16"
    is_quantizable = device == "cpu" and has_int8() and model_type in integers.QUANTIZABLE_MODEL_TYPES
    return "int8" if is_quantizable else "float32"


def has_bfloat16(device: str) -> bool:
    """Return whether `device` has bfloat16 instructions. Without them it is several times slower than float32."""
    if device == "cuda":  # NVIDIA GPUs before Ampere only emulate it
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device == "mps":  # Metal has the type from macOS 14
        return bool(torch.backends.mps.is_macos_or_newer(14, 0))
    return _has_cpu_feature("avx512_bf16") or _has_cpu_feature("bf16")


def has_int8() -> bool:
    return _has_cpu_feature("avx2") and hasattr(torch.ops.onednn, "qlinear_pointwise")


def _has_cpu_feature(feature: str) -> bool:
    # Older versions of PyTorch do not report CPU features.
    return hasattr(torch.cpu, "get_capabilities") and bool(torch.cpu.get_capabilities().get(feature))


def _create_model_error(cause: str, remedy: str) -> InputError:
    return InputError(cause, remedy, code="invalid_model", option="bertscore_model")


def _format_cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _check_tokenizer(
    name: str, tokenizer: transformers.PreTrainedTokenizerBase, config: transformers.PreTrainedConfig
) -> None:
    """Raise `InputError` if `tokenizer` has far fewer tokens than `config` expects.

    Without tokenizer files, transformers builds a tokenizer that maps every word to the unknown token.
    """
    special_count = len(set(tokenizer.all_special_ids))
    token_count = len(tokenizer) - special_count
    expected_count = getattr(config, "vocab_size", 0) - special_count
    if token_count < max(2, expected_count / 2):
        raise _create_model_error(
            f"The tokenizer files of {quote_value(name)} are missing or incomplete: they give {token_count:,} ordinary "
            f"tokens, and the model expects about {expected_count:,}.",
            "Save the tokenizer beside the model with tokenizer.save_pretrained(directory).",
        )


def _compute_states(
    model: torch.nn.Module, state_index: int | None, ids: torch.Tensor, attention: torch.Tensor
) -> torch.Tensor:
    """Return `hidden_states[state_index]`, or the model's output if `state_index` is None."""
    if state_index is None:
        return model(input_ids=ids, attention_mask=attention)[0]
    return model(input_ids=ids, attention_mask=attention, output_hidden_states=True).hidden_states[state_index]


def _load_model(name: str, config: transformers.PreTrainedConfig, layer: int) -> tuple[torch.nn.Module, int | None]:
    """Return a model with as few layers as possible, and the `state_index` of `layer` for `_compute_states`."""
    layer_count = getattr(config, "num_hidden_layers", None)
    if layer_count is None:
        raise _create_model_error(
            f"{quote_value(name)} is not a text encoder.", "Give --bertscore-model one such as roberta-base."
        )
    if not 0 <= layer <= layer_count:
        raise InputError(
            f"{quote_value(name)} has no layer {layer}.",
            f"Give --bertscore-layer a number from 0 to {layer_count}.",
            code="invalid_option",
            option="bertscore_layer",
        )
    # Some architectures cannot be built or run with fewer layers, or with none. They raise their own error types.
    if layer < layer_count:
        with suppress(Exception):
            model = _load_weights(name, _truncate_config(config, layer))
            with torch.no_grad():
                ids = torch.ones((1, 8), dtype=torch.int64)
                _compute_states(model, None, ids, ids)
            return model, None
    return _load_weights(name, config), layer if layer < layer_count else None


def _truncate_config(config: transformers.PreTrainedConfig, layer_count: int) -> transformers.PreTrainedConfig:
    truncated = copy.deepcopy(config)
    for attribute in _PER_LAYER_ATTRIBUTES:
        if isinstance(values := vars(config).get(attribute), list):
            setattr(truncated, attribute, values[:layer_count])
    truncated.num_hidden_layers = layer_count
    return truncated


def _load_weights(name: str, config: transformers.PreTrainedConfig) -> torch.nn.Module:
    model, loading_info = transformers.AutoModel.from_pretrained(
        name, config=config, trust_remote_code=False, output_loading_info=True
    )
    # transformers initialises missing weights randomly.
    if missing := sorted(key for key in loading_info["missing_keys"] if not key.startswith(("pooler.", "decoder."))):
        raise _create_model_error(
            f"{quote_value(name)} lacks the weights {format_list(missing, 3)}.", "Give a whole, trained encoder."
        )
    return model.get_encoder() if config.is_encoder_decoder else model


def _compute_token_limit(
    tokenizer: transformers.PreTrainedTokenizerBase, config: transformers.PreTrainedConfig, model: torch.nn.Module
) -> int:
    # A tokenizer that declares no limit reports a huge one, and a model without one reports none or -1.
    declared_limit = tokenizer.model_max_length if tokenizer.model_max_length < 1e9 else _DEFAULT_TOKEN_LIMIT
    position_count = getattr(config, "max_position_embeddings", None) or -1
    # RoBERTa and its derivatives number positions from padding_idx + 1.
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    if (padding_index := getattr(table, "padding_idx", None)) is not None:
        position_count -= padding_index + 1
    return min(declared_limit, position_count) if position_count > 0 else declared_limit


def limit_hub_timeouts() -> None:
    """Cap the hub's timeouts. Behind a mirror they may be years, and its HTTP client overflows above 24 days."""
    hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    hub.HF_HUB_DOWNLOAD_TIMEOUT = min(hub.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


@contextmanager
def _guard_model_loading(name: str) -> Iterator[None]:
    """Silence the warnings of transformers, and convert errors from loading the model `name` to `InputError`."""
    limit_hub_timeouts()
    if not Path(name).is_dir() and not hub.HF_HUB_OFFLINE:
        create_http_client(get_session)
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # it would list every weight of the layers that were left out
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # safetensors, tokenizers, pickle and PyTorch each raise their own types.
        raise _create_model_error(
            f"Cannot load the model {quote_value(name)}: {_format_cause(error)}.",
            "Give --bertscore-model a Hugging Face name that this computer can reach, or a directory with intact "
            "files, of a model that needs no code of its own.",
        ) from None
    finally:
        transformers.logging.set_verbosity(verbosity)

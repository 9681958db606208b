"""Logits from llama.cpp, through its C library. The structs are those of build 9222, and of later ones."""

import ctypes as c
from pathlib import Path
from typing import Any

import numpy as np

QUIET = c.CFUNCTYPE(None, c.c_int, c.c_char_p, c.c_void_p)(lambda *_: None)


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


# Both come back from the library and go in again by value. Only their first
# fields are set here, and `rest` is room for more than all the others.
class ModelParams(c.Structure):
    _fields_ = [*fields(c.c_void_p, "devices overrides"), ("n_gpu_layers", c.c_int32), ("rest", c.c_byte * 512)]


class ContextParams(c.Structure):
    _fields_ = [*fields(c.c_uint32, "n_ctx n_batch"), ("rest", c.c_uint32 * 128)]

    def set_threads(self, threads: int) -> None:
        """The two counts move from build to build. They are the first neighbours that default to 4."""
        at = next(i for i in range(8) if self.rest[i:i + 2] == [4, 4])
        self.rest[at] = self.rest[at + 1] = threads


class Batch(c.Structure):
    _fields_ = [("n_tokens", c.c_int32), *fields(c.c_void_p, "token embd pos n_seq_id seq_id logits")]


SIGNATURES: dict[str, tuple[Any, ...]] = {  # the result, then the arguments
    "ggml_backend_reg_by_name": (c.c_void_p, c.c_char_p),
    "ggml_backend_unload": (None, c.c_void_p),
    "llama_model_default_params": (ModelParams,),
    "llama_context_default_params": (ContextParams,),
    "llama_model_load_from_file": (c.c_void_p, c.c_char_p, ModelParams),
    "llama_model_get_vocab": (c.c_void_p, c.c_void_p),
    "llama_vocab_n_tokens": (c.c_int32, c.c_void_p),
    "llama_init_from_model": (c.c_void_p, c.c_void_p, ContextParams),
    "llama_decode": (c.c_int32, c.c_void_p, Batch),
    "llama_get_logits": (c.POINTER(c.c_float), c.c_void_p),
    "llama_free": (None, c.c_void_p),
    "llama_model_free": (None, c.c_void_p),
}


class LlamaCpp:
    """llama.cpp at its default settings, on its own CPU kernels.

    A build with BLAS would expand the weights to float32 for long batches, and
    so skip the arithmetic that it decodes with. That is off unless blas is set.
    """

    def __init__(self, prefix: Path, threads: int, blas: bool) -> None:
        self.threads = threads
        self.library = c.CDLL(str(prefix / "lib/libllama.so"))
        for name, (result, *arguments) in SIGNATURES.items():
            function = getattr(self.library, name)
            function.restype, function.argtypes = result, arguments
        self.library.llama_log_set(QUIET, None)
        self.library.llama_backend_init()
        for name in [b"Vulkan"] if blas else [b"Vulkan", b"BLAS"]:
            if backend := self.library.ggml_backend_reg_by_name(name):
                self.library.ggml_backend_unload(backend)

    def logits(self, path: Path, texts: list[list[int]]) -> np.ndarray:
        """Return a row for every token of every text."""
        params = self.library.llama_model_default_params()
        params.n_gpu_layers = 0
        model = self.library.llama_model_load_from_file(bytes(path), params)
        if not model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        rows = np.concatenate([self.decode(model, text) for text in texts])
        self.library.llama_model_free(model)
        return rows

    def decode(self, model: int, text: list[int]) -> np.ndarray:
        params = self.library.llama_context_default_params()
        params.n_ctx = params.n_batch = len(text)
        params.set_threads(self.threads)
        context = self.library.llama_init_from_model(model, params)
        tokens, wanted = np.array(text, np.int32), np.ones(len(text), np.int8)
        batch = Batch(n_tokens=len(text), token=tokens.ctypes.data, logits=wanted.ctypes.data)
        if not context or self.library.llama_decode(context, batch) != 0:
            raise RuntimeError("llama.cpp cannot decode the text")
        vocabulary = self.library.llama_vocab_n_tokens(self.library.llama_model_get_vocab(model))
        rows = np.ctypeslib.as_array(self.library.llama_get_logits(context), (len(text), vocabulary)).copy()
        self.library.llama_free(context)
        return rows

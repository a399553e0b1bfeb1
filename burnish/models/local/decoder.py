"""Passes through the network, and the memory of prompts that it has already read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

_CACHE_BYTES = 768 * 2**20
_CACHE_ENTRIES = 32
_SPARE_TOKENS = 128


class Transcript:
    """Some tokens, and every layer's keys and values for them.

    The first `stem` tokens are what later calls are likely to share: all but the last message.
    """

    def __init__(self, states: NDArray[np.float32]) -> None:
        self.states = states
        self.tokens: list[int] = []
        self.stem = 0

    @property
    def capacity(self) -> int:
        return int(self.states.shape[3])

    def shared(self, tokens: Sequence[int]) -> int:
        """How many tokens both begin with."""
        size = min(len(tokens), len(self.tokens))
        return next((at for at in range(size) if tokens[at] != self.tokens[at]), size)

    def resized(self, keep: int, capacity: int) -> NDArray[np.float32]:
        layers, _, heads, _, size = self.states.shape
        states = np.zeros((layers, 1, heads, capacity, size), np.float32)
        states[:, :, :, :keep] = self.states[:, :, :, :keep]
        return states


class Decoder:
    """Runs one converted model. Not for two threads at once."""

    def __init__(self, folder: Path) -> None:
        self._session = onnxruntime.InferenceSession(
            folder / "model.onnx", _options(), providers=["CPUExecutionProvider"]
        )
        states = self._session.get_inputs()[3:]
        _, heads, _, size = states[0].shape
        self._names = [state.name for state in states]
        self._vocabulary = self._session.get_outputs()[0].shape[-1]
        self._empty = Transcript(np.zeros((len(states), 1, heads, 0, size), np.float32))
        self._bound: tuple[Any, Any] = None, None
        self.cache: list[Transcript] = []

    def recall(self, tokens: Sequence[int], stem: int) -> Transcript:
        """A transcript that holds as much of the start of `tokens` as has been read before."""
        wanted = tokens[:-1]
        best = max(
            [self._empty, *self.cache],
            key=lambda known: (known.shared(wanted), known.shared(wanted) >= known.stem),
        )
        keep = best.shared(wanted)
        if best is not self._empty and keep >= best.stem and stem <= best.stem:
            self.cache.remove(transcript := best)
        else:
            transcript = Transcript(best.resized(keep, len(tokens) + _SPARE_TOKENS))
        transcript.tokens, transcript.stem = list(tokens[:keep]), stem
        self.cache.append(transcript)
        self._evict()
        return transcript

    def _evict(self) -> None:
        del self.cache[:-_CACHE_ENTRIES]
        while self.cache[1:] and sum(known.states.nbytes for known in self.cache) > _CACHE_BYTES:
            del self.cache[0]

    def read(self, transcript: Transcript, tokens: list[int], rows: int) -> NDArray[np.float32]:
        """Add the tokens to the transcript, and return the logits after the last `rows` of them."""
        # A lone token would take another attention kernel, which rounds differently, and then an
        # answer would depend on what was cached. Padding on the right cannot affect it.
        ids = tokens if len(tokens) > 1 else tokens * 2
        length = len(transcript.tokens) + len(ids)
        if length > transcript.capacity:
            transcript.states = transcript.resized(len(transcript.tokens), length + _SPARE_TOKENS)
        logits = np.empty((1, rows, self._vocabulary), np.float32)
        binding = self._binding(transcript.states)
        binding.bind_cpu_input("ids", np.array([ids], np.int64))
        binding.bind_cpu_input("length", np.array(length, np.int32))
        binding.bind_cpu_input("rows", np.arange(len(tokens) - rows, len(tokens), dtype=np.int64))
        binding.bind_ortvalue_output("logits", onnxruntime.OrtValue.ortvalue_from_numpy(logits))
        self._session.run_with_iobinding(binding)
        transcript.tokens += tokens
        return logits.reshape(rows, -1)

    def _binding(self, states: NDArray[np.float32]) -> Any:
        if self._bound[0] is not states:
            binding = self._session.io_binding()
            for name, state in zip(self._names, states, strict=True):
                value = onnxruntime.OrtValue.ortvalue_from_numpy(state)
                binding.bind_ortvalue_input(name, value)
                binding.bind_ortvalue_output(f"new_{name}", value)
            self._bound = states, binding
        return self._bound[1]


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    threads = os.environ.get("OMP_NUM_THREADS", "")
    options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
    # Threads that spin while they wait take the cores from each other on a busy machine.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False
    return options

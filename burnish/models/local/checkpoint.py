"""A model as it is published: its settings, its tokenizer and its weights in safetensors."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (safetensors needs it to read bfloat16 into numpy)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from burnish.errors import InputError

SETTINGS_FILES = ("*config.json", "tokenizer.json", "chat_template.jinja")
WEIGHT_FILES = "*.safetensors"

_SUPPORTED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "quantization_config": None,
    "rope_scaling": None,
    "rope_type": "default",
}


class Checkpoint:
    """Reading the settings checks that the model can be run; the weights are read on demand."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        config = self._json("config.json")
        self.config = {"rope_theta": 10_000} | config | (config.get("rope_parameters") or {})
        for key, supported in _SUPPORTED.items():
            if (value := self.config.get(key, supported)) != supported:
                raise self.unusable(f"its {key} is {value!r}, where {supported!r} is needed")
        self.heads: int = self.setting("num_attention_heads")
        self.shared_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or self.setting("hidden_size") // self.heads
        if self.head_size % 16:
            raise self.unusable(f"its heads have {self.head_size} dimensions, not a multiple of 16")
        self.tokenizer = self._tokenizer()
        self.chat = self._chat_settings()

    def unusable(self, reason: str) -> InputError:
        return InputError(
            f"The embedded model cannot run '{self.name}': {reason}. It runs plain Llama chat "
            "models in safetensors, such as SmolLM2-Instruct; serve any other with Ollama."
        )

    def setting(self, key: str) -> Any:
        if self.config.get(key) is None:
            raise self.unusable(f"its config.json has no {key}")
        return self.config[key]

    def weight(self, name: str) -> NDArray[np.float32]:
        if name == "lm_head" and self.config.get("tie_word_embeddings"):
            name = "model.embed_tokens"
        key = f"{name}.weight"
        if key not in self._shards:
            raise self.unusable(f"no .safetensors file holds {key}")
        return np.asarray(self._shards[key].get_tensor(key), dtype=np.float32)

    @cached_property
    def _shards(self) -> dict[str, Any]:
        try:
            shards: list[Any] = [
                safe_open(path, "numpy") for path in self.folder.glob(WEIGHT_FILES)
            ]
        except SafetensorError as error:
            raise self.unusable(f"its weights are damaged ({error})") from error
        return {key: shard for shard in shards for key in shard.keys()}  # noqa: SIM118

    def _chat_settings(self) -> dict[str, Any]:
        settings = self._json("tokenizer_config.json")
        file = self.folder / "chat_template.jinja"
        template = file.read_text("utf-8") if file.is_file() else settings.get("chat_template")
        if not isinstance(template, str):
            raise self.unusable("it has no chat template")
        tokens = {key: settings.get(key) or "" for key in ("bos_token", "eos_token")}
        return {
            "template": template,
            "variables": {k: v["content"] if isinstance(v, dict) else v for k, v in tokens.items()},
            "end_ids": np.ravel(self.setting("eos_token_id")).tolist(),
            "context": self.setting("max_position_embeddings"),
        }

    def _tokenizer(self) -> Tokenizer:
        file = self._file("tokenizer.json")
        try:
            return Tokenizer.from_file(str(file))
        except Exception as error:  # It raises nothing more exact.
            raise self.unusable(f"its tokenizer.json is damaged ({error})") from error

    def _file(self, name: str) -> Path:
        if not (path := self.folder / name).is_file():
            raise self.unusable(f"it has no {name}")
        return path

    def _json(self, name: str) -> dict[str, Any]:
        file = self._file(name)
        try:
            return dict(json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise self.unusable(f"its {name} is not a JSON object") from error

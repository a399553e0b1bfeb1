"""A random two-layer Llama in a folder, and plain float arithmetic to check it against."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

WIDTH, HEADS, SHARED_HEADS, HEAD, INNER, LAYERS, THETA = 64, 4, 2, 16, 96, 2, 500
TEMPLATE = (
    "{% for m in messages %}{{ m.role + ':' + m.content + eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def write_model(folder, *, seed=0, template=TEMPLATE, **config):
    """One token per byte, so a prompt's tokens are easy to count."""
    folder.mkdir(exist_ok=True)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "num_attention_heads": HEADS,
        "num_key_value_heads": SHARED_HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": 600,
        "rms_norm_eps": 1e-5,
        "rope_theta": THETA,
        "vocab_size": 257,
        "eos_token_id": 256,
    } | config
    (folder / "config.json").write_text(json.dumps(config))
    chat = {"chat_template": template, "eos_token": {"content": "<end>"}}
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    save_file(_weights(np.random.default_rng(seed)), folder / "model.safetensors")
    return folder


def _weights(rng):
    layer = {
        "input_layernorm": (WIDTH,),
        "post_attention_layernorm": (WIDTH,),
        "self_attn.q_proj": (WIDTH, WIDTH),
        "self_attn.k_proj": (SHARED_HEADS * HEAD, WIDTH),
        "self_attn.v_proj": (SHARED_HEADS * HEAD, WIDTH),
        "self_attn.o_proj": (WIDTH, WIDTH),
        "mlp.gate_proj": (INNER, WIDTH),
        "mlp.up_proj": (INNER, WIDTH),
        "mlp.down_proj": (WIDTH, INNER),
    }
    shapes = {"model.embed_tokens": (257, WIDTH), "lm_head": (257, WIDTH), "model.norm": (WIDTH,)}
    shapes |= {f"model.layers.{n}.{k}": v for n in range(LAYERS) for k, v in layer.items()}
    weights = {k: rng.normal(len(v) == 1, 0.15, v).astype("float32") for k, v in shapes.items()}
    weights["lm_head"][256] = 0  # So that a greedy reply never ends by itself.
    return {f"{name}.weight": weight for name, weight in weights.items()}


def float_logits(folder, ids):
    weights = {
        k.removesuffix(".weight"): v for k, v in load_file(folder / "model.safetensors").items()
    }
    x = weights["model.embed_tokens"][ids]
    for n in range(LAYERS):
        w = {name.split(".")[-1]: v for name, v in weights.items() if f".{n}." in name}
        x = x + _attend(_norm(x, w["input_layernorm"]), w) @ w["o_proj"].T
        y = _norm(x, w["post_attention_layernorm"])
        gate = y @ w["gate_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * (y @ w["up_proj"].T)) @ w["down_proj"].T
    return _norm(x, weights["model.norm"]) @ weights["lm_head"].T


def _norm(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * gain


def _attend(x, w):
    q, k, v = ((x @ w[f"{p}_proj"].T).reshape(len(x), -1, HEAD).swapaxes(0, 1) for p in "qkv")
    k, v = (part.repeat(HEADS // SHARED_HEADS, axis=0) for part in (k, v))
    scores = np.tril(np.exp(_rotate(q) @ _rotate(k).swapaxes(1, 2) / np.sqrt(HEAD)))
    return (scores / scores.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(x), -1)


def _rotate(x):
    angles = np.outer(np.arange(x.shape[1]), THETA ** (-np.arange(0, HEAD, 2) / HEAD))
    turned = (x[..., : HEAD // 2] + 1j * x[..., HEAD // 2 :]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], axis=-1)

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from burnish.errors import InputError
from burnish.models.local import LocalChatModel
from burnish.models.local.files import converted
from tests.support.tiny_llama import write_model


def folders(cache):
    return [path for path in cache.iterdir() if path.is_dir()]


def test_many_at_once_convert_a_model_once(folder, cache):
    def stamp(_):
        return (converted(str(folder)) / "weights.bin").stat().st_mtime_ns

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(stamp, range(4)))) == 1
    assert len(folders(cache)) == 1


def test_new_weights_in_a_folder_are_converted_again(folder, tiny):
    before = tiny.invoke("hello").text
    write_model(folder, seed=1)
    assert LocalChatModel(model=str(folder), max_tokens=40).invoke("hello").text != before


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "qwen2"}, "model_type is 'qwen2'"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "rope_type is 'llama3'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"num_hidden_layers": 3}, r"holds model\.layers\.2"),
        ({"eos_token_id": None}, "no eos_token_id"),
        ({"template": None}, "no chat template"),
    ],
)
def test_a_model_that_cannot_run_is_refused_and_leaves_nothing(tmp_path, cache, config, message):
    with pytest.raises(InputError, match=f"{message}.*Ollama"):
        converted(str(write_model(tmp_path / "odd", **config)))
    assert not folders(cache)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "model.safetensors"])
@pytest.mark.parametrize("harm", [os.remove, lambda path: path.write_text("[1")])
def test_a_missing_or_damaged_file_is_explained(folder, tiny, file, harm):
    harm(folder / file)
    with pytest.raises(InputError, match="cannot run"):
        tiny.load()


def test_a_damaged_cache_names_the_folder_to_delete(folder, tiny):
    target = converted(str(folder))
    (target / "model.onnx").write_text("cut")
    with pytest.raises(InputError, match=f"Delete {target}"):
        tiny.load()


def test_a_missing_folder_and_an_unusable_cache_are_explained(folder, cache):
    with pytest.raises(InputError, match=r"no folder '\./absent'"):
        converted("./absent")
    cache.parent.write_text("a file")
    with pytest.raises(InputError, match="BURNISH_CACHE"):
        converted(str(folder))


def python(code, **environment):
    command = [sys.executable, "-c", f"from burnish.models.local import LocalChatModel\n{code}"]
    env = {key: value for key, value in (os.environ | environment).items() if value}
    return subprocess.run(command, env=env, capture_output=True, text=True, check=False)


def test_offline_a_converted_repository_loads_and_another_is_explained(folder, cache, tmp_path):
    converted(str(folder)).rename(cache / "owner--tiny-1")
    code = """
import sys
LocalChatModel(model="owner/tiny").load()
print("huggingface_hub.file_download" in sys.modules)
LocalChatModel(model="owner/other").load()
"""
    done = python(code, HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path / "hub"))
    assert done.stdout == "False\n"
    assert "InputError: 'owner/other' is not a folder, and could not be downloaded" in done.stderr


def test_a_missing_extra_is_named_and_the_runtime_would_send_no_telemetry(cache):
    code = """
import os, sys
print(os.environ["ORT_DISABLE_TELEMETRY"], "onnxruntime" in sys.modules)
sys.modules["onnxruntime"] = None
LocalChatModel().load()
"""
    done = python(code, ORT_DISABLE_TELEMETRY="")
    assert done.stdout == "1 False\n"
    assert "with its `local` extra" in done.stderr

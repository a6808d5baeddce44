"""Text encoders, on networks small enough that NumPy can say what their vectors should be."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub.constants
import jax
import numpy as np
import onnx
import onnx.parser
import pandas as pd
import pytest

import dirwrap
from dirwrap import InputError, embed_text
from dirwrap.data.text import embed_pinned, pin_encoder
from dirwrap.data.text import files as encoder_files

WORDS = ["[CLS]", "[SEP]", "[UNK]", "query", "good", "bad", "film", "book"]
TEXTS = ["good film", "bad", "", "bad book good film film", "good book"]
ONLY_IDS = "(int64[n, t] input_ids) => (float[n, t, 4] tokens)"
LOOK_UP = "tokens = Gather(words, input_ids)"
FORMAT_2 = Path(__file__).with_name("format-2")


def weights(seed, rows=8):
    return np.random.default_rng(seed).normal(size=(rows, 4)).astype(np.float32)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_encoder(folder, *, seed=0, signature=ONLY_IDS, body=LOOK_UP, external=False, ends=True):
    """Its network gives each token a row of `weights(seed)`, and has no settings."""
    ids = {word: number for number, word in enumerate(WORDS)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    closing = {"type": "BertProcessing", "cls": ["[CLS]", 0], "sep": ["[SEP]", 1]}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": ids[w], "content": w, "special": True, **flags} for w in WORDS[:3]],
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": closing if ends else None,
        "model": {"type": "WordLevel", "vocab": ids, "unk_token": "[UNK]"},
        # Real tokenizers are often saved with whatever length their last use set.
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
    }
    write_json(folder / "tokenizer.json", tokenizer)
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> encoder {signature} {{ {body} }}'
    )
    places = onnx.numpy_helper.from_array(weights(seed + 100, rows=12))
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["places"], value=places))
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights(seed), "words"))
    shutil.rmtree(folder / "onnx", ignore_errors=True)
    (folder / "onnx").mkdir()
    if external:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], "any name")
        onnx.external_data_helper.set_external_data(model.graph.node[0].attribute[0].t, "constant")
    onnx.save(model, folder / "onnx/model.onnx")
    return str(folder)


def write_settings(folder, *, pooling=None, extra="Normalize", **files):
    kinds = {"Transformer": "", "Pooling": "1_Pooling", extra: f"2_{extra}"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": p} for k, p in kinds.items()]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", pooling or {"pooling_mode_mean_tokens": True})
    for name, settings in files.items():
        write_json(folder / f"{name}.json", settings)


def tokens(text, seed=0):
    return weights(seed)[[0, *map(WORDS.index, text.split()), 1]]


def means(texts, seed=0):
    return [tokens(text, seed).mean(axis=0) for text in texts]


def assert_directions(vectors, expected):
    assert vectors.dtype == np.float32
    expected = expected / np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)


@pytest.fixture
def folder(tmp_path):
    return Path(write_encoder(tmp_path / "encoder"))


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode_mean_tokens": True}, lambda x: x.sum(axis=0)),
        ({"pooling_mode_max_tokens": True}, lambda x: x.max(axis=0)),
        ({"pooling_mode_lasttoken": True}, lambda x: x[-1]),
        ({"pooling_mode_weightedmean_tokens": True}, lambda x: np.arange(1, len(x) + 1) @ x),
        ({"pooling_mode": "max"}, lambda x: x.max(axis=0)),
        (
            {"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True},
            lambda x: np.r_[x[0], x.mean(axis=0)],
        ),
        (
            {"pooling_mode": ["mean_sqrt_len_tokens", "cls"]},
            lambda x: np.r_[x.sum(axis=0) / np.sqrt(len(x)), x[0]],
        ),
    ],
)
def test_the_models_own_pooling(folder, pooling, pool):
    write_settings(folder, pooling=pooling)
    assert_directions(embed_text(TEXTS, model=folder), [pool(tokens(text)) for text in TEXTS])


@pytest.mark.parametrize(
    ("default", "include", "prompt", "skip"),
    [("q", True, "query ", 0), ("q", False, "query ", 2), (None, False, "", 0)],
)
def test_the_models_default_prompt(folder, default, include, prompt, skip):
    write_settings(
        folder,
        pooling={"pooling_mode": "mean", "include_prompt": include},
        config_sentence_transformers={"prompts": {"q": "query "}, "default_prompt_name": default},
    )
    expected = [tokens(prompt + text)[skip:].mean(axis=0) for text in TEXTS]
    assert_directions(embed_text(TEXTS, model=folder), expected)


@pytest.mark.parametrize(
    ("settings", "max_tokens", "length"),
    [
        ({"sentence_bert_config": {"max_seq_length": 300}}, None, 300),
        ({"sentence_bert_config": {"max_seq_length": 300}}, 5, 5),
        ({"tokenizer_config": {"model_max_length": 280}}, None, 280),
        (
            {
                "tokenizer_config": {"model_max_length": 10**30},
                "config": {"max_position_embeddings": 270},
            },
            None,
            270,
        ),
        (None, None, 256),
        (None, 290, 290),
    ],
)
def test_the_models_own_length(folder, settings, max_tokens, length):
    write_json(folder / "tokenizer_config.json", {"model_max_length": 512})
    if settings:
        write_settings(folder, **settings)
    vectors = embed_text(["good " * 200 + "bad " * 200], model=folder, max_tokens=max_tokens)
    kept = (["good"] * 200 + ["bad"] * 200)[: length - 2]
    assert_directions(vectors, means([" ".join(kept)]))


def test_case_side_and_width_follow_the_settings(folder):
    write_settings(
        folder,
        sentence_bert_config={"do_lower_case": True, "max_seq_length": 4},
        tokenizer_config={"truncation_side": "left"},
        config_sentence_transformers={"truncate_dim": 3},
    )
    assert_directions(embed_text(["bad GOOD Film"], model=folder), [means(["good film"])[0][:3]])


def write_positional(folder, **options):
    signature = (
        "(int32[n, t] input_ids, int64[n, t] position_ids, int64[n, t] token_type_ids,"
        " int64[n, t] attention_mask) => (float[n, t, 4] tokens)"
    )
    body = """
        at = Mul(position_ids, attention_mask)
        shifted = Add(at, token_type_ids)
        what = Gather(words, input_ids)
        where = Gather(places, shifted)
        tokens = Mul(what, where)
    """
    return write_encoder(folder, signature=signature, body=body, **options)


def positional_means(texts, first=0):
    places = weights(100, rows=12)[first:]
    return [(x * places[: len(x)]).mean(axis=0) for x in map(tokens, texts)]


@pytest.mark.parametrize(("family", "first"), [("bert", 0), ("xlm-roberta", 2)])
def test_position_ids(tmp_path, family, first):
    write_json(tmp_path / "config.json", {"model_type": family, "pad_token_id": 1})
    vectors = embed_text(TEXTS, model=write_positional(tmp_path))
    assert_directions(vectors, positional_means(TEXTS, first))


def test_a_network_that_pools_for_itself_may_have_further_modules(tmp_path):
    write_encoder(
        tmp_path,
        signature=ONLY_IDS.replace("tokens)", "tokens, float[n, 4] sentence_embedding)"),
        body=f"{LOOK_UP} sentence_embedding = ReduceMin<axes=[1], keepdims=0>(tokens)",
    )
    write_settings(tmp_path, extra="Dense")
    assert_directions(embed_text(TEXTS, model=tmp_path), [tokens(t).min(axis=0) for t in TEXTS])


def test_half_an_emoji_is_an_unknown_word(folder):
    assert_directions(embed_text(["good \ud83d"], model=folder), means(["good [UNK]"]))


def test_no_texts_and_no_tokens(tmp_path):
    model = write_encoder(tmp_path, ends=False)
    assert embed_text([], model=model).shape == (0, 4)
    empty, good = embed_text(["", "good"], model=model)
    np.testing.assert_array_equal(empty, 0)
    assert_directions(good[None], weights(0)[[4]])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda f: write_settings(f, extra="Dense"), "Dense module.*--embeddings"),
        (lambda f: write_settings(f, pooling={"pooling_mode": "median"}), "pools by 'median'"),
        (
            lambda f: (write_settings(f), shutil.rmtree(f / "1_Pooling")),
            "1_Pooling/config.json is missing",
        ),
        (lambda f: (f / "tokenizer.json").unlink(), "No such file.*tokenizer.json"),
        (lambda f: (f / "onnx/model.onnx").write_text("a pointer"), "Cannot load the encoder"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is not JSON"),
        (
            lambda f: write_encoder(f, signature=ONLY_IDS.replace("(", "(float[n] pixels, ", 1)),
            "needs the input pixels",
        ),
    ],
)
def test_an_encoder_that_cannot_be_followed_is_refused(folder, spoil, cause):
    spoil(folder)
    with pytest.raises(InputError, match=cause):
        embed_text(TEXTS, model=folder)


def test_weights_outside_the_folder_are_refused(tmp_path):
    path = Path(write_encoder(tmp_path, external=True), "onnx/model.onnx")
    path.write_bytes(path.read_bytes().replace(b"any name", b"../other"))
    with pytest.raises(InputError, match="outside its own folder"):
        embed_text(TEXTS, model=tmp_path)


@pytest.mark.parametrize("max_tokens", [0, 1, 2, 2.5])
def test_a_length_with_no_room_for_text_is_refused(folder, max_tokens):
    with pytest.raises(InputError, match=f"max_tokens is {max_tokens}"):
        embed_text(TEXTS, model=folder, max_tokens=max_tokens)


def test_a_text_too_long_for_the_network_gets_advice_that_works(tmp_path):
    model, texts = write_positional(tmp_path), ["good " * 20]
    with pytest.raises(InputError, match=r"22 tokens.*max_seq_length in its sentence_bert_config"):
        embed_text(texts, model=model)
    write_json(tmp_path / "sentence_bert_config.json", {"max_seq_length": 12})
    assert_directions(embed_text(texts, model=model), positional_means(["good " * 10]))


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Make a folder the newest commit of team/encoder, in an offline cache of the hub's layout."""
    cache = tmp_path / "cache"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)

    def forget():
        encoder_files._download.cache_clear()
        encoder_files._download_settings.cache_clear()

    def publish(source, commit):
        entry = cache / "models--team--encoder"
        for path in filter(Path.is_file, Path(source).rglob("*")):
            blob = cache / "blobs" / hashlib.sha256(path.read_bytes()).hexdigest() / "blob"
            link = entry / "snapshots" / commit / path.relative_to(source)
            for parent in blob.parent, link.parent, entry / "refs":
                parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(shutil.copy(path, blob))
        (entry / "refs/main").write_text(commit)
        forget()
        return entry / "snapshots" / commit

    yield publish
    forget()


def test_external_weights_load_from_a_folder_and_from_the_hubs_links(tmp_path, publish):
    publish(source := write_positional(tmp_path / "source", external=True), "a" * 40)
    for model in source, "team/encoder":
        assert_directions(embed_text(TEXTS, model=model), positional_means(TEXTS))


def test_a_pin_keeps_to_its_commit_or_refuses(folder, publish, monkeypatch):
    first = publish(folder, "a" * 40)
    pin = pin_encoder("team/encoder")
    publish(write_encoder(folder, seed=1), "b" * 40)
    assert_directions(embed_text(TEXTS, model="team/encoder"), means(TEXTS, seed=1))
    monkeypatch.chdir(folder)
    write_encoder(folder / "team/encoder", seed=2)
    assert_directions(embed_pinned(TEXTS, pin, iter), means(TEXTS))

    shutil.copy(folder / "onnx/model.onnx", first / "onnx/model.onnx")
    with pytest.raises(InputError, match=r"a{40}, whose onnx/model.onnx has changed.*hf download"):
        embed_pinned(TEXTS, pin, iter)
    shutil.rmtree(first)
    publish(write_encoder(folder, seed=3), "c" * 40)
    with pytest.raises(InputError, match=r"a{40}, whose .* cannot be read.*reach the hub"):
        embed_pinned(TEXTS, pin, iter)


def test_settings_added_later_do_not_change_a_pinned_encoder(folder):
    pin = pin_encoder(folder)
    write_settings(folder, pooling={"pooling_mode": "cls"})
    assert_directions(embed_pinned(TEXTS, pin, iter), means(TEXTS))


def reviews(rows=120):
    """The black box is wrong about most texts that hold "bad". A few are over 256 tokens long."""
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS[4:], size)) for size in rng.choice([4, 5, 6, 300], rows)]
    wrong = ["bad" in text.split()[:2] for text in texts] & (rng.random(rows) < 0.9)
    predictions = rng.choice(2, rows)
    return pd.DataFrame({"text": texts, "prediction": predictions, "label": predictions ^ wrong})


def uncertainty(wrapper, **options):
    table = dirwrap.Table(reviews(), **options)
    return dirwrap.score_table(jax.random.key(0), wrapper, table).frame.uncertainty.to_numpy()


@pytest.fixture(scope="module")
def fitted_once(tmp_path_factory):
    home = tmp_path_factory.mktemp("fitted")
    write_encoder(home / "encoder", external=True)
    write_settings(home / "encoder")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        fit = dirwrap.fit_table(jax.random.key(0), dirwrap.Table(reviews(500), encoder="encoder"))
        scores = uncertainty(fit.wrapper)
    dirwrap.save(fit.wrapper, home / "model")
    shutil.move(home / "encoder", home / "original")
    return home, scores


@pytest.fixture
def fitted(fitted_once):
    """A saved wrapper, its encoder's folder, and the scores that it gave when it was fitted."""
    home, scores = fitted_once
    folder = shutil.copytree(home / "original", home / "encoder")
    yield dirwrap.load(home / "model"), folder, scores
    shutil.rmtree(folder)


def test_a_wrapper_works_from_any_folder(fitted, tmp_path, monkeypatch):
    wrapper, _, scores = fitted
    monkeypatch.chdir(tmp_path)
    write_encoder(tmp_path / "encoder", seed=1)
    assert np.ptp(scores) > 0.1
    np.testing.assert_array_equal(uncertainty(wrapper), scores)


@pytest.mark.parametrize(
    "name", ["onnx/model.onnx", "onnx/any name", "tokenizer.json", "1_Pooling/config.json"]
)
def test_a_wrapper_refuses_a_changed_encoder_until_it_is_restored(fitted, name):
    wrapper, folder, scores = fitted
    np.testing.assert_array_equal(uncertainty(wrapper), scores)
    original = (folder / name).read_bytes()
    (folder / name).write_bytes(original[::-1])
    with pytest.raises(InputError, match=f"whose {name} has changed since; restore the file"):
        uncertainty(wrapper)
    (folder / name).write_bytes(original)
    np.testing.assert_array_equal(uncertainty(wrapper), scores)


def test_a_moved_folder_gets_advice_that_works(fitted, tmp_path):
    wrapper, folder, scores = fitted
    shutil.move(folder, tmp_path / "moved")
    with pytest.raises(InputError, match="its new place with --encoder") as caught:
        uncertainty(wrapper)
    assert f"the encoder in {folder}," in str(caught.value)
    np.testing.assert_array_equal(uncertainty(wrapper, encoder=tmp_path / "moved"), scores)
    with pytest.raises(InputError, match="has changed since"):
        uncertainty(wrapper, encoder=write_encoder(folder, seed=1, external=True))


def write_format_2_encoder(folder):
    """0.2.0 ignored all of these settings."""
    write_encoder(folder)
    write_settings(
        folder,
        pooling={"pooling_mode": "max"},
        sentence_bert_config={"max_seq_length": 5},
        config_sentence_transformers={"prompts": {"q": "query "}, "default_prompt_name": "q"},
    )


def test_a_wrapper_from_0_2_0_embeds_as_it_did(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_format_2_encoder(tmp_path / "encoder")
    dirwrap.save(old := dirwrap.load(FORMAT_2 / "text.dirwrap"), "again")
    recorded = pd.read_csv(FORMAT_2 / "text.csv").uncertainty
    assert np.ptp(recorded) > 0.1
    for wrapper in old, dirwrap.load("again"):
        np.testing.assert_allclose(uncertainty(wrapper), recorded, atol=1e-5)


def test_telemetry_is_off_before_onnxruntime_loads(folder, tmp_path):
    # A stand-in for onnxruntime reports what the real one would have found as it loaded.
    stand_in = "import os\nraise SystemExit(os.environ.get('ORT_DISABLE_TELEMETRY', 'unset'))"
    (tmp_path / "onnxruntime.py").write_text(stand_in)
    script = "import sys, dirwrap; sys.path.insert(0, sys.argv[1]); "
    script += "dirwrap.embed_text(['good'], model=sys.argv[2])"
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", script, tmp_path, folder]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.stderr.splitlines()[-1:] == ["1"]


def test_a_missing_package_is_named(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"needs onnxruntime.*\[text\]"):
        embed_text(TEXTS, model=folder)

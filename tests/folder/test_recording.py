"""The fp32 generation that gives decoders their samples. test_consumers.py holds its tokens against optimum's."""

import numpy as np
import pytest

import core
from core.data.media.processor import Processor
from core.data.token_rules import TokenRules
from core.emulate.reference import ArrayStore
from core.inputs.recorded import record
from tests.folder import tiny
from tests.folder.tiny import ENCODER, FOLDERS, MERGED, PLAIN, WITH_PAST
from tests.helpers import normal, session

WHISPER = {"lang_to_id": {"<|en|>": 4, "<|de|>": 5}, "task_to_id": {"transcribe": 6, "translate": 2}}
WHISPER |= {"no_timestamps_token_id": 7}


@pytest.mark.parametrize(
    ("config", "tokens"),
    [
        ({}, [9, 9, 9, 9, 9]),
        ({"suppress_tokens": [9], "begin_suppress_tokens": [8]}, [7, 8, 8, 8, 8]),
        ({"forced_bos_token_id": 3, "bad_words_ids": [[9], [8, 8]], "begin_suppress_tokens": [8]}, [3, 7, 8, 8, 8]),
        ({"suppress_tokens": [-1, 99], "bad_words_ids": [[9.0]], "forced_decoder_ids": None}, [8, 8, 8, 8, 8]),
        ({"forced_decoder_ids": [[1, 2], [3, 4]]}, [2, 9, 4, 9, 9]),
        (WHISPER | {"forced_decoder_ids": [[1, None], [2, 6]], "begin_suppress_tokens": [9]}, [5, 6, 7, 8, 9]),
        (WHISPER | {"language": "en", "task": "translate"}, [4, 2, 7, 9, 9]),
        (WHISPER | {"return_timestamps": True}, [5, 6, 9, 9, 9]),
        ({"no_timestamps_token_id": 7, "forced_decoder_ids": [[1, 7]], "is_multilingual": False}, [7, 9, 9, 9, 9]),
    ],
)
def test_forced_and_suppressed_tokens(tmp_path, config, tokens):
    folder = tiny.copy("t5", tmp_path, ["decoder*"])
    tiny.configure(folder / "generation_config.json", decoder_start_token_id=3, **config)
    rules = TokenRules(Processor(core.open_model(folder / ENCODER)), has_encoder=True)
    written, choose = [rules.start], rules.chooser([rules.start])
    for _ in tokens:
        written.append(choose(written, np.arange(10, dtype=np.float32)))
    assert written == [3, *tokens]


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"eos_token_id": 1,}', "not valid JSON"), ('{"suppress_tokens": "all"}', "at suppress_tokens")],
)
def test_a_damaged_generation_config_is_refused(refused, tmp_path, text, words):
    (tiny.copy("llama", tmp_path) / "generation_config.json").write_text(text)
    refused(words, "convert", "llama", "-o", "out")


def test_each_decoder_gets_samples_of_the_one_generation(tmp_path):
    folder, path = core.open_folder(FOLDERS / "t5"), tiny.prompts(tmp_path)
    texts = record(folder.chain, core.load_inputs(folder.components[ENCODER], path, generate=6)).texts
    merged, plain, with_past = (core.load_inputs(folder.components[name], path, generate=6) for name in tiny.DECODERS)
    assert [sample["use_cache_branch"].item() for sample in merged] == [False, True, True] * 2
    assert (merged.examples, len(plain), len(with_past), merged.noun, merged.synthetic) == (2, 2, 4, "text", False)
    for name, sample, rows in ((PLAIN, plain[1], slice(6)), (WITH_PAST, with_past[3], [5]), (MERGED, merged[4], [1])):
        (logits,) = session(FOLDERS / "t5" / name).run(["logits"], sample)
        np.testing.assert_allclose(logits[0], texts[1].logits()[rows], atol=1e-4)


def test_a_decoder_named_alone_takes_its_encoders_inputs_and_its_own(cli, tmp_path):
    model = core.open_model(FOLDERS / "whisper" / WITH_PAST)
    assert core.preview_inputs(model, tiny.clip(tmp_path)).noun == "clip"
    assert cli("inputs", model.path, "clip.wav", "-o", "steps").status == 0
    saved, recorded = core.load_inputs(model, "steps"), core.load_inputs(model, "clip.wav")
    assert saved.digest == recorded.digest and [one["past_key_values.0.decoder.key"].shape[2] for one in saved] == [
        1,
        22,
    ]
    found = cli("compare", model.path, "--inputs", "clip.wav", "--json").json
    assert found["passed"] and 0 < found["outputs"]["logits"]["error"] < 1e-2


def test_equal_arrays_are_kept_once():
    class Echo:
        def run(self, names, feeds, options):
            return [feeds["step"]]

    recorder, store, cache = core.Recorder(Echo()), ArrayStore(0), normal(200, 200)
    for step in range(14):
        recorder.run(None, {"cache": cache.copy(), "step": np.array([step])})
    assert len({id(sample["cache"]) for sample in recorder.samples}) == 1
    assert [sample["step"].item() for sample in recorder.samples] == list(range(14))
    kept = [store.keep(values) for values in (cache, cache.copy(), cache + 1)]
    assert kept[0] == kept[1] != kept[2] and (store.fetch(kept[2]) == cache + 1).all()

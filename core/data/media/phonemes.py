"""From text to the inputs of a Piper voice, whose config maps espeak-ng's phonemes to ids."""

import re
import shutil
import subprocess
import unicodedata
from typing import Any

import numpy as np

from ...errors import InputError
from ..fit import Sample

_START, _PAD, _END = "^", "_", "$"


def _phonemes(text: str, language: str) -> str:
    """espeak-ng drops punctuation, which the voices were trained with, so it is given a clause at a time."""
    program = shutil.which("espeak-ng")
    if program is None:
        raise InputError(
            "Text for this voice needs the program espeak-ng. Install it, or give the phonemes as an .npz."
        )
    spoken = []
    for clause, mark in re.findall(r"(.+?)([,;:.!?]+(?=\s|$)|$)", text):
        command = [program, "-q", "--ipa", "-b", "1", "-v", language, "--stdin"]
        done = subprocess.run(command, input=clause, capture_output=True, encoding="utf-8")
        if done.returncode:
            raise InputError(
                f"espeak-ng failed: {' '.join(done.stderr.split())}. Check that it has the voice's language."
            )
        spoken.append(" ".join(re.sub(r"\(\w[\w-]*\)", "", done.stdout).split()) + mark[:1])
    return " ".join(spoken)


def phoneme_inputs(name: str, voice: dict[str, Any], text: str) -> Sample:
    """The voice's inputs for `text`. Both noise scales are 0, so that every run gives the same audio."""
    table = voice["phoneme_id_map"]
    if voice.get("phoneme_type", "espeak") != "text":
        text = _phonemes(text, str(voice.get("espeak", {}).get("voice", "en-us")))
    symbols = [_START, *(symbol for symbol in unicodedata.normalize("NFD", text) if symbol in table)]
    ids = [number for symbol in symbols for number in (*table[symbol], *table[_PAD])] + table[_END]
    scales = np.array([0, voice.get("inference", {}).get("length_scale", 1), 0], np.float32)
    speaker = {"sid": np.array([0])} if voice.get("num_speakers", 1) > 1 else {}
    return {name: np.array([ids]), "scales": scales} | speaker

"""Speech synthesis and recognition."""

from __future__ import annotations

import json
import shutil
from pathlib import Path

import numpy as np

from .common import Cases, Feeds, download, export, run

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOICE_RATE = 22050
# text.SENTENCES[0] as espeak-ng (en-us) spells it, so that espeak-ng need not be installed.
PHONEMES = "ðə tɹˈeɪn tə ðə kˈoʊst lˈiːvz æt sˈɛvən ɪnðə mˈɔːɹnɪŋ, sˌoʊ plˈiːz pˈæk jʊɹ bˈæɡz tənˈaɪt."  # noqa: RUF001


def piper_feeds() -> Feeds:
    config = download("rhasspy/piper-voices", VOICE + ".json").read_text(encoding="utf-8")
    table = json.loads(config)["phoneme_id_map"]
    ids = [i for symbol in "^" + PHONEMES for i in table[symbol] + table["_"]] + table["$"]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),  # noise, length, duration noise
    }


def piper(path: Path) -> Cases:
    shutil.copyfile(download("rhasspy/piper-voices", VOICE), path)
    return {"sentence": piper_feeds()}


def whisper_encoder(path: Path) -> Cases:
    """The input is the log-mel spectrogram of piper reading a sentence, padded to 30 s."""
    from scipy.signal import resample_poly
    from transformers import WhisperFeatureExtractor, WhisperModel

    repo = "openai/whisper-tiny"
    speech = run(download("rhasspy/piper-voices", VOICE), piper_feeds())["output"].ravel()
    extract = WhisperFeatureExtractor.from_pretrained(repo)
    mel = extract(resample_poly(speech, 16000, VOICE_RATE), sampling_rate=16000).input_features
    feeds: Feeds = {"input_features": np.ascontiguousarray(mel, np.float32)}
    encoder = WhisperModel.from_pretrained(repo).encoder
    export(encoder, path, feeds, ["last_hidden_state"], {0: "batch"}, dynamo=False)
    return {"b1": feeds}

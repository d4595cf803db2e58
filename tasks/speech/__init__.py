"""Speech recognition, as for Whisper and for wav2vec 2.0 with CTC, and audio classification."""

from mmpre.metrics.classification import accuracy
from mmpre.pipeline.adapters.seqio_task import register_task

from . import metrics, transcript_steps

register_task("speech_recognition", metric_fns=[metrics.word_error_rate])
register_task("speech_ctc", metric_fns=[metrics.word_error_rate])
register_task("audio_classification", metric_fns=[accuracy])

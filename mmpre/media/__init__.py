"""Bytes to arrays: probe, frames, audio and images. No TensorFlow.

The format is told from the content. A path that does not exist is also tried with forward slashes, with its accents
composed and decomposed, and with each media suffix in any case. FFmpeg decodes through PyAV, which carries its own
copy. tensorflow-io would do that job, but its last release does not load on TensorFlow 2.22.

Video:
- Frames have the numbers and pixels of a decode from the start, in MP4, MOV, Matroska, WebM, AVI, MPEG-TS, MPEG-PS,
  FLV, ASF and bare streams. Open groups of pictures, variable rates and edit lists are handled.
- Rotation, mirroring, the colour matrix and the range are applied. A later change of size is scaled to the first
  frame's.
- Of several streams, the first that is marked as default is read, or else the first. Cover art is not video.
- An animated GIF, APNG, WebP or AVIF is a video without audio, laid on white.
- A folder's frames are `img_00001.jpg` and on (or from `img_00000.jpg`), where a gap in the numbers is a missing frame;
  or else all its images in natural order.
- Probing lists the packets without decoding, unless their timestamps do not give the order of the frames, as in AVI
  with B-frames. A read decodes from the nearest key frame, and skips frames that are neither wanted nor referred to.
  H.264 with gradual refresh in place of key frames is decoded from its start.

Audio:
- Mono is the unclamped mean of the channels. Audio that already has the wanted rate is not resampled.
- What comes before the first frame is dropped. Offsets under 8 ms, or within the timestamps' own jitter, are ignored,
  so they cause no clicks.
- Priming and padding are dropped where the file marks them. MP4 does not mark AAC's end padding, so that is kept.
- A window equals the same slice of the whole, bit for bit, because the decoder starts afresh at fixed packets. Past the
  first of those, the noise that AAC and AC-3 synthesise differs from an unbroken decode's.

Images:
- Grey, palette and CMYK become RGB. TIFF and HEIC are always read upright. Masks are read as stored.
- 16 bits are scaled to 8, with a warning if an image uses under a sixteenth of their range.
- Floats are read as 0 to 1 if they lie about there, or else as 0 to 255. Signed and 32-bit integers are read as 0 to
  255 if they fit, or else as 0 to 65,535. Other ranges, such as HDR or CT values, are "unsupported".

A file that breaks a rule but lacks nothing is read as a clean one is:
- a JPEG, PNG, GIF or Ogg without its end marker;
- bytes after the end: up to 128 after FLV or streamed Matroska, and less than a packet after MPEG-TS;
- WAV, RF64, W64, AIFF, AU, CAF, FLAC or Matroska that was written to a pipe, and so states no true length;
- a PNG with large or damaged metadata.

A damaged file's other groups of pictures stay readable. Three kinds of damage cannot be known:
- a cut exactly between two parts of a stream that states no length (MPEG-TS, Ogg, GIF, a bare stream or a live
  recording);
- a frame lost whole from an MPEG stream, which looks like a gap in `frame_seconds`;
- changed bits that still decode, as they often do in VP8, VP9, HEVC and JPEG.
"""

from mmpre.media.clips import MediaInfo
from mmpre.media.images import read_image
from mmpre.media.reader import probe, read_audio, read_frames

__all__ = ["MediaInfo", "probe", "read_audio", "read_frames", "read_image"]

"""The suffixes of media files, for every reader of folders, tars and lists. Compare them with names in lower case.

They only say which files to look at. A file's format is always told from its content.
"""

VIDEO_SUFFIXES = (
    *(".mp4", ".webm", ".mkv", ".avi", ".mov", ".m4v", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".m2v", ".vob"),
    *(".flv", ".f4v", ".wmv", ".asf", ".ogv", ".3gp", ".3g2", ".qt", ".mxf", ".nut", ".rm", ".rmvb", ".dv", ".divx"),
    *(".h264", ".h265", ".hevc", ".ivf", ".y4m", ".mjpeg", ".mjpg"),
)
AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".m4a", ".aac", ".ogg", ".oga", ".opus", ".mka", ".weba", ".wma", ".mp2", ".ac3"),
    *(".eac3", ".aif", ".aiff", ".aifc", ".au", ".caf", ".w64", ".rf64", ".amr", ".wv", ".ape", ".tta", ".sph"),
)
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic", ".heif", ".hif"),
    *(".jpe", ".jfif", ".mpo", ".apng", ".jp2", ".j2k", ".jpx", ".ppm", ".pgm", ".pbm", ".pnm"),
)
# The images that are often animations, which are clips too. A ".png" may be one as well.
ANIMATION_SUFFIXES = (".gif", ".apng", ".webp", ".avif")
MEDIA_SUFFIXES = VIDEO_SUFFIXES + AUDIO_SUFFIXES + IMAGE_SUFFIXES
# In the order in which they are tried after a bare id: the usual ones come first.
CLIP_SUFFIXES = tuple(
    dict.fromkeys((*VIDEO_SUFFIXES[:5], *AUDIO_SUFFIXES[:3], *VIDEO_SUFFIXES, *AUDIO_SUFFIXES, *ANIMATION_SUFFIXES))
)


def suffix_of(name: str) -> str:
    """Returns the suffix of a file's name, in lower case and with its dot, or ""."""
    stem, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return dot + suffix.lower() if stem else ""

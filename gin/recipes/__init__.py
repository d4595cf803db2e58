"""The built-in recipes, as gin files. A macro means the same in every recipe that has it. Unlisted ones are private.

Macros:
    MANIFEST, ROOT, LABELS, KEEP (any): In any recipe, they stand in for these arguments of `mmpre.load`.
    MEAN, STD (float|list[float]): The normalisation of pixels from 0 to 1, or of a log-mel spectrogram.
    SHORT_SIDE (int): A frame's short side before the crop.
    RESIZE (step): `@resize_short_side`, or `@resize_frames` to ignore the aspect ratio.
    SIZE (int|list[int]): What `RESIZE` resizes to.
    RESIZE_METHOD (str): Its `method`.
    CROP_SIZE, IMAGE_SIZE (int|list[int]): The side of the crop; of the padded image.
    AUGMENT (bool): Whether training augments.
    FRAMES (int): Frames in a clip.
    SAMPLER (step): `@sample_segments`, `@sample_sparse` or `@sample_dense`.
    VIEWS, CROPS (int): A test video's clips, and the crops of each.
    NUM_CLASSES (int): The bound on labels, and the width of targets. None is any number.
    FPS, SAMPLE_RATE (float): The rates that clips are converted to.
    NUM_SEGMENTS, SEGMENT_FRAMES (int): Segments in an example, and frames in each.
    SEGMENT_STRIDE (float): From one segment to the next, in segments.
    AUDIO_EFFECT_PROBABILITY (float): Of each of reverb, double volume, pitch shift, low-pass and noise.
    TOKENIZER (str): A name that `mmpre.ops.build_vocabulary` takes.
    SECONDS (float): The length that audio is padded or cropped to. With a transcript, longer audio is a bad row.
    NUM_BANDS (int): Mel bands in a spectrogram.
    LANGUAGE, TASK (str): Whisper's language, for rows that name none; "transcribe" or "translate".
    ALLOW_EMPTY (bool): Whether an empty transcript means that nothing is said.
    ON_UNKNOWN (str): For a character outside the alphabet, "reject" the row or write the unknown "token".
    SEQUENCE_LENGTH (int): Tokens in a sequence.
    MAX_IMAGES, MAX_OBJECTS (int): The most images, or objects, in an example.
    INFERENCE (bool): Leaves out the last answer.
    CHAT_TEMPLATE, VIDEO_CHAT_TEMPLATE (str): The chat template; another for rows with a video, or None.
    ON_LONG (str): A chat that is too long is a bad row ("reject"), or gets "fewer_frames", "fewer_pixels" or both
        ("shrink").
    FRAME_SAMPLING (str): Whose rule picks a chat's frames: "qwen2", "qwen3", "qwen_vl_utils" or "smolvlm".
    MIN_FRAMES, MAX_FRAMES (int): The fewest and the most frames of each video in a chat.
    MIN_PIXELS, MAX_PIXELS, VIDEO_MIN_PIXELS, VIDEO_MAX_PIXELS (int): Qwen-VL's bounds on an image's area, and on a
        frame's. For Qwen3-VL the latter cover all frames together.
    LONGEST_EDGE (int): What SmolVLM2 and Idefics3 resize an image to.
    SPLIT_IMAGES (bool): Whether they then cut it into tiles.
    DUMMY_IMAGE (bool): Whether `model_inputs` adds an image to a batch that has none.
"""

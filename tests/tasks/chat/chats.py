def chat(*texts, **columns):
    return {
        "messages": [{"role": ("user", "assistant")[at % 2], "content": x} for at, x in enumerate(texts)],
        **columns,
    }


def video(source, **times):
    return [{"type": "video", "video": source, **times}, {"type": "text", "text": "What?"}]

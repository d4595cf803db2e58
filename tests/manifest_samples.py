"""A small manifest of every format, and helpers to write and compare them."""

import io
import json
import pickle
import tarfile

from mmpre.media.locators import find_blob
from mmpre.sources.chat.conversations import read_conversations
from mmpre.sources.clips import read_clips
from mmpre.sources.coco import read_instances
from mmpre.tasks.av_sync.av_clips import read_av_clips
from mmpre.tasks.referring_segmentation.references import read_referring


def as_bytes(content):
    if not isinstance(content, str | bytes):
        content = json.dumps(content, ensure_ascii=False)
    return content.encode() if isinstance(content, str) else content


def tar_bytes(members, form=tarfile.PAX_FORMAT):
    """A tar of a dict, or pairs, of names and what `write` takes."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=form) as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            entry = tarfile.TarInfo(name)
            entry.size = len(as_bytes(content))
            archive.addfile(entry, io.BytesIO(as_bytes(content)))
    return output.getvalue()


def write_tar(folder, name, members):
    return write(folder, name, tar_bytes(members))


def write(folder, name, content=""):
    """Writes text, bytes, or anything else as JSON, and returns the path."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_bytes(content))
    return str(path)


def json_lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def values(rows):
    """The columns as lists, with None for NaN so that they compare."""
    return {name: [None if v != v else v for v in column.tolist()] for name, column in rows.columns.items()}


def contents(rows, column="path"):
    """The bytes of each row's files, joined by a plus sign."""
    files = map(rows.files, range(len(rows)))
    return [b"+".join(find_blob(path).read() for name, path in found if name == column) for found in files]


TRIANGLE = [[1, 2, 9, 2, 9, 8]]
COCO = {
    "images": [
        {"id": 7, "file_name": "set/café.jpg", "height": 30, "width": 40},
        {"id": 8, "file_name": "set/b.jpg", "height": 20, "width": 10},
        {"id": 9, "file_name": "set/c.jpg", "height": 20, "width": 10},
    ],
    "annotations": [
        {"id": 1, "image_id": 8, "category_id": 13, "bbox": [1.5, 2.5, 3.75, 4], "segmentation": TRIANGLE},
        {"id": 2, "image_id": 7, "category_id": 90, "bbox": [0, 0, 5, 5], "iscrowd": 1, "segmentation": TRIANGLE},
        {"id": 3, "image_id": 8, "category_id": 1, "bbox": [2, 2, 2, 2], "segmentation": TRIANGLE},
    ],
    "categories": [{"id": 90, "name": "toothbrush"}, {"id": 1, "name": "person"}, {"id": 13, "name": "stop sign"}],
}
CAPTIONS = {
    "images": COCO["images"],
    "annotations": [{"image_id": i, "caption": text} for i, text in [(8, "B"), (7, "Café "), (8, "B 2"), (9, "C")]],
}


def ref(number, split, *sentences, ann_id=1):
    annotation = COCO["annotations"][ann_id - 1]
    return {
        "ref_id": number,
        "ann_id": ann_id,
        "image_id": annotation["image_id"],
        "category_id": annotation["category_id"],
        "split": split,
        "sentences": [{"sent_id": i, "sent": text, "raw": text.title()} for i, text in enumerate(sentences)],
    }


REFS = [
    ref(10, "train", "left café ", "the sign"),
    ref(11, "train", "brush", ann_id=2),
    ref(12, "val", "man", ann_id=3),
    ref(13, "testA", "a"),
    ref(14, "testB", "b"),
    ref(15, "testAB", "both"),
    ref(16, "train", "again"),
]
PREPARED = [
    {
        "segment_id": n,
        "img_name": "set/café.jpg",
        "cat": n,
        "bbox": [1, 2, 4, 6],
        "sentences": [{"idx": 0, "sent": "it"}],
    }
    for n in (3, 4, 5)
]
TURNS = [{"from": "human", "value": "<image>\nWhat?"}, {"from": "gpt", "value": "A café."}]

# Name: reader, content. Each has at least three training rows.
SAMPLES = {
    "clips.csv": (
        read_clips,
        'path,label,split,start_seconds,end_seconds\nv/café 1.mp4,"cut, fast",train,0.5,2.25\nv/007,crème,train,1,3.5\n'
        "v/b.mp4,apple,val,,\nv/c.mp4,zebra,train,,\n",
    ),
    "bare.csv": (read_clips, "v/café.mp4,3\nv/two words.mp4,0\nv/c.mp4,12\n"),
    "clips.tsv": (read_clips, "path\tlabel\nv/café.mp4\tb\nv/two words.mp4\ta\nv/c.mp4\tc\n"),
    "list.txt": (read_clips, "v/café.mp4 3\nv/two words.mp4 0\nv/c 12\n"),
    "frames.txt": (read_clips, "007 30 3\n12 45 0\nv/é 50 12\n"),
    "trainlist01.txt": (read_clips, "".join(f"C{n}/v_C{n}_g01_c01.avi {n}\n" for n in (1, 2, 5))),
    "kinetics.csv": (
        read_clips,
        "label,youtube_id,time_start,time_end,split\nsauté,-3B32lodo2M,59,69,train\n"
        "air drumming,R6llTwEh07w,0,10,train\nyoga,WUzgd7C1pWA,5,15,train\n",
    ),
    "ssv2.json": (read_clips, [{"id": str(n), "label": "x", "template": f"Sauté [something] {n}"} for n in range(3)]),
    "splits.json": (read_clips, {"val": ["v/v.mp4"], "train": ["v/é.mp4", "v/b.mp4", "v/c.mp4"]}),
    "vggsound.csv": (read_av_clips, 'a,1,sauté,train\nb,30,"water, burbling",train\nc,5,dog,test\nd,0,cat,train\n'),
    "audioset.csv": (read_av_clips, "".join(f'unbalanced/v{n},{n}.5,10.5,"{n},7",train\n' for n in range(3))),
    "ids.txt": (read_av_clips, "pretrain/a/00001\npretrain/é/00002\npretrain/b/00003\n"),
    "offsets.csv": (read_av_clips, "path,offset_sec,vstart_sec\na_0_10000,1.4,0.88\nb_0_10000,-2.0,2.28\nc,0.0,1.16\n"),
    "chat.jsonl": (
        read_conversations,
        json_lines(
            {"path": "i/café.jpg", "caption": ["One", "Two"]},
            {"path": ["i/a.jpg", "i/b.jpg"], "question": "Same?", "answer": "No"},
            {"messages": ["Hi", "Hello"]},
        ),
    ),
    "captions.csv": (read_conversations, 'path,caption\ni/a.jpg,"Two\nlines, ""é"""\ni/b.jpg,B\ni/c.jpg,"C\n\nD"\n'),
    "llava.json": (read_conversations, [{"id": n, "image": f"i/{n}.jpg", "conversations": TURNS} for n in range(3)]),
    "captions.json": (read_conversations, CAPTIONS),
    "boxes.json": (read_instances, COCO),
    "masks.csv": (
        read_referring,
        "path,mask,sentence\n" + "".join(f"i/{n}.jpg,m/{n}.png,café {n}\n" for n in range(3)),
    ),
    "prepared.json": (read_referring, PREPARED),
    "refs(unc).p": (read_referring, pickle.dumps(REFS, protocol=0)),
}
TEXT_SAMPLES = [name for name, (_, content) in SAMPLES.items() if not isinstance(content, bytes)]


def write_sample(folder, name):
    """Writes a sample with the files that it needs beside it. Returns its reader and path."""
    reader, content = SAMPLES[name]
    write(folder, "instances.json", COCO)
    write(folder, "masks/3.png")
    return reader, write(folder, name, content)

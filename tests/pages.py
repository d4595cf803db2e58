"""Reads a preview page back, as a browser would."""

import base64
import html.parser

import mmpre


class Page(html.parser.HTMLParser):
    """Has `elements`, as (name, attributes), and `texts`, as (the attributes of the element before it, text)."""

    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = "\n".join(text for _, text in self.texts)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append((self.elements[-1][1] if self.elements else {}, text))

    def find(self, name):
        return [attributes for found, attributes in self.elements if found == name]

    def texts_of(self, classes):
        return [text for attributes, text in self.texts if attributes.get("class") == classes]

    def pictures(self):
        return [mmpre.media.read_image(embedded(each["src"])) for each in self.find("img")]

    def clips(self):
        return [embedded(each["src"]) for each in self.find("video")]


def embedded(url):
    return base64.b64decode(url.partition(";base64,")[2], validate=True)

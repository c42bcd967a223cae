"""The words that a listener hears of a bot's text, which may be SSML."""

import html
import re

# No part of a tag matches "<" or backtracks, so the time is linear whatever the text.
_NAME = r"[A-Za-z][\w:.-]*+"
_VALUE = r"""(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++)"""
_ATTRIBUTES = rf"(?:\s*+{_NAME}\s*+=\s*+{_VALUE})*+"
_CUT_ATTRIBUTE = rf"""(?:{_NAME}\s*+(?:=\s*+(?:"[^"<]*+|'[^'<]*+)?)?|/)?"""
_MARKUP = re.compile(
    rf"""<(?P<closing>/)?(?P<name>{_NAME})(?P<attributes>{_ATTRIBUTES})\s*+/?>
       | </?(?:{_NAME}{_ATTRIBUTES}\s*+{_CUT_ATTRIBUTE})?\Z
       | <(?:!-?|\?[xm]*+)\Z
       | <!--.*?(?:-->|\Z)
       | <(?:\?xml|!DOCTYPE)[^<>]*+(?:>|\Z)""",
    re.VERBOSE | re.DOTALL,
)
_ALIAS = re.compile(rf"\balias\s*+=\s*+({_VALUE})")
_ENTITY = re.compile(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|amp|lt|gt|quot|apos|nbsp);")
_CUT_ENTITY = re.compile(r"&(?:#\w{0,7}|[a-z]{0,4})\Z")
_SENTENCES = ("s", "p")
_PAUSES = ("break", "audio", "speak", "voice", "br")


def spoken(text: str) -> str:
    """`text` without its SSML, even where live speech cut the last tag short. Plain text comes back as it is.

    `<s>` and `<p>` give one sentence a line, and `<sub>` gives its alias.
    """
    if "<" in text and _MARKUP.search(text):
        text = "\n".join(filter(None, (" ".join("".join(pieces).split()) for pieces in _sentences(text))))
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text) if "&" in text else text


def _sentences(ssml: str) -> list[list[str]]:
    sentences: list[list[str]] = [[]]
    at, silent = 0, False
    for tag in _MARKUP.finditer(ssml):
        if not silent:
            sentences[-1].append(ssml[at : tag.start()])
        name = (tag["name"] or "").lower()
        opens = not tag["closing"] and not tag[0].endswith("/>")
        at, silent = tag.end(), opens and name == "desc"
        if name in _SENTENCES:
            sentences.append([])
        elif name in _PAUSES:
            sentences[-1].append(" ")
        elif name == "sub" and (alias := _ALIAS.search(tag["attributes"])):
            sentences[-1].append(alias[1].strip("\"'"))
            silent = opens
    if not silent:
        sentences[-1].append(_CUT_ENTITY.sub("", ssml[at:]))
    return sentences

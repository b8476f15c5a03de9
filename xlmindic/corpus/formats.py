"""Text that comes with ids or markup: the Leipzig Corpora Collection's, and WikiExtractor's."""

import contextlib
import html
import re
from collections.abc import Iterator

from xlmindic.config.corpus import Format
from xlmindic.core.jsonl import json_field

DESCRIPTIONS: dict[Format, str] = {
    "lines": "plain text, a document on each line",
    "blocks": "plain text, with blank lines between documents",
    "jsonl": "JSON Lines",
    "parquet": "Parquet",
    "leipzig": "Leipzig sentences, without their ids",
    "wikiextractor": "WikiExtractor articles, without their markup and titles",
}
_LINES_JUDGED = 200
_NUMBERED = re.compile(r"\ufeff? *[0-9]+ *\t")
_ONE_SENTENCE = re.compile(rb" *[0-9]+ *\t[^\t]+\s*")
_DOC_TAG = re.compile(rb"<doc(?:\s[^<>\n]*)?>|</doc>")
_OPENING = re.compile(rb"<doc\s[^<>\n]*\b(?:id|title)=")
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"')
_TITLE = re.compile(r'\btitle="(.*)"')
_ENTITY = re.compile(r"&(?:\w{2,32}|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});")
# Tags that WikiExtractor writes when asked for links or HTML, and those that it fails to remove.
_WRITTEN_MARKUP = re.compile(r"</?(?:a|b|i|h[1-6]|[uod]l|li|d[dt])(?:\s[^<>\n]*)?>")
_LEFT_MARKUP = re.compile(
    r"<a href=[^<>\n]*>|</a>|__[A-Z]{3,}__|Section::::|"
    r"</?(?:ref|templatestyles|nowiki|noinclude|onlyinclude|includeonly|section|poem)(?:\s[^<>\n]*)?/?>"
)
_BREAK = re.compile(r"<br\s*/?>")
# What the lines of plain text should not look like, and the share of them that raises a doubt.
_DOUBTS = (
    (_DOC_TAG, 0, "WikiExtractor's <doc> markup. Set its source's format to \"wikiextractor\""),
    (re.compile(rb" *[0-9]+ *\t"), 0.1, "Leipzig's id<TAB>sentence. Set its source's format to \"leipzig\""),
    (re.compile(rb'"?[0-9]+"?[\t,;| ]'), 0.8, "numbered lines. Save it as Leipzig's id<TAB>sentence"),
    (_JSON_START, 0.5, 'JSON Lines. Name it .jsonl, or set its source\'s format to "jsonl"'),
)


def recognise(beginning: bytes, named: Format | None) -> Format | None:
    """The format that a file's beginning shows, where it is not the one that its name gives."""
    lines = _first_lines(beginning)
    if lines and _JSON_START.match(lines[0]):
        is_article = all(mark in lines[0] for mark in (b'"title"', b'"text"', b"?curid="))
        # Unless it has escaped something, JSON Lines is as good a reading.
        is_escaped = named != "jsonl" or re.search(rb"&(?:amp|lt|gt|quot);", beginning)
        return "wikiextractor" if is_article and is_escaped else None
    if named == "jsonl" or not lines:
        return None
    if any(map(_OPENING.match, lines[:3])):
        return "wikiextractor"
    return "leipzig" if sum(map(bool, map(_ONE_SENTENCE.fullmatch, lines))) > len(lines) / 2 else None


def doubt_about_plain(content: bytes) -> str | None:
    """What else this part of a plain text looks like, with a remedy."""
    lines = _first_lines(content)
    for pattern, fraction, doubt in _DOUBTS:
        if sum(map(bool, map(pattern.match, lines))) > max(fraction * len(lines), 1):
            return doubt
    return None


def _first_lines(content: bytes) -> list[bytes]:
    lines = re.finditer(rb"\S[^\r\n]*", content)
    return [line[0] for line, _ in zip(lines, range(_LINES_JUDGED), strict=False)]


def leipzig_sentence(line: str) -> str:
    if not (number := _NUMBERED.match(line)):
        raise ValueError('this is not id<TAB>sentence. For plain text, set the source\'s format to "lines".')
    return line[number.end() :]


def holds_json(records: bytes) -> bool:
    """Whether WikiExtractor wrote them with --json."""
    return bool(_JSON_START.match(records))


def doc_elements(content: bytes, first_line: int) -> Iterator[tuple[int, bytes]]:
    """Each <doc> element, and whatever else lies between them, with the line on which it begins."""
    content = b"\n".join(content.splitlines()) if b"\r" in content else content
    cuts = [tag.end() if tag[0] == b"</doc>" else tag.start() for tag in _DOC_TAG.finditer(content)]
    line = first_line
    for start, end in zip([0, *cuts], [*cuts, len(content)], strict=True):
        if record := content[start:end].lstrip():
            yield line + content.count(b"\n", start, end - len(record)), record
        line += content.count(b"\n", start, end)


def doc_text(element: str) -> str:
    if not re.match(r"<doc[\s>]", element):
        raise ValueError('this is outside any <doc>. For plain text, set the source\'s format to "lines".')
    if not element.endswith("</doc>"):
        raise ValueError("this <doc> has no </doc>. If the file is cut short, extract it again.")
    tag, _, body = element.removesuffix("</doc>").partition(">")
    title = _TITLE.search(tag)
    return _article(body, title[1] if title else "")


def json_article(text: str, line: str) -> str:
    """`text` is that of the JSON `line`."""
    title = ""
    if "\n\n" in text[:300]:  # some versions begin the text with its title
        with contextlib.suppress(ValueError):
            title = str(json_field(line, "title"))
    return _article(text, title)


def _article(body: str, title: str) -> str:
    """Without the title, a redirect is an empty document."""
    text = _unescaped(_WRITTEN_MARKUP.sub("", body))
    text = _BREAK.sub("\n", _LEFT_MARKUP.sub("", text)).strip()
    first, _, rest = text.partition("\n")
    return rest.lstrip() if first.strip() == _unescaped(title).strip() else text


def _unescaped(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)

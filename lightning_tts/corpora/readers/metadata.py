"""Tables of clips and their texts, as people, spreadsheets and programs save them.

A row is `id|text`, `id|as printed|spelled out` or `id|speaker|text`, or follows a header.
With `|` it is not CSV: quotes are plain text.
"""

import csv
import re
from collections import Counter
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from lightning_tts.corpora.corpus import TRAIN, Corpus, CorpusError, Place
from lightning_tts.corpora.readers.clips import Clip, Clips
from lightning_tts.corpora.readers.splits import split_named, splits_by_value
from lightning_tts.corpora.readers.text_files import read_lines
from lightning_tts.text.normalization.normalize import normalize

_SEPARATORS = {"pipe": "|", "tab": "\t", "semicolon": ";", "comma": ","}
_CLIP_HEADING = re.compile(r"(id|file|wav|audio|path|clip|name|utt|utterance)+s?")
_TEXT_HEADING = re.compile(r"(raw|original|normali[sz]ed)?(text|transcript(ion)?|sentence)s?")
_SPEAKER_HEADING = re.compile(r"(speaker|spk|client)(id|name)?")
_ROWS_SAMPLED = 200
_MAX_CELL_LINES = 20
_MAX_SPLITS = 8

Line = tuple[int, str]
Row = tuple[Place, list[str]]


class Entry(NamedTuple):
    place: Place
    clip: Clip
    text: str
    speaker: str
    split: str


class Table(NamedTuple):
    rows: list[Entry]
    headings: list[str]  # in lower case, with letters and digits only
    listed_ids: set[str]  # including those of rows that were skipped


def read_metadata(corpus: Corpus, path: Path, clips: Clips, split: str) -> Table:
    """The rows that name a clip. The others are reported.

    split: that of the whole table. In a table for training, a column may give each row its own.
    """
    lines = read_lines(corpus, path)
    separator = _choose_separator(corpus, path, [line for _, line in lines], clips)
    if separator == "|":
        lines = _undo_spreadsheet(corpus, path, lines)
    else:
        lines = _join_quoted_lines(lines, separator, clips)
    rows = [(Place(str(path), number), _split(line, separator)) for number, line in lines]
    rows, headings = _without_headings(corpus, [row for row in rows if row[1]], clips)
    widths = Counter(len(fields) for _, fields in rows if len(fields) > 1)
    width = max(len(headings), max(widths, key=lambda w: (widths[w], -w), default=2))
    for _, fields in rows:
        fields += [""] * (len(headings) - len(fields))
    clip_column = _clip_column(rows, headings, clips)
    split_column = _split_column(rows, headings, width)
    speaker_column = _speaker_column(corpus, rows, headings, width, split_column)
    taken = {clip_column, speaker_column, split_column}
    text_columns = _text_columns(corpus, rows, headings, width, taken)
    for _, fields in rows:
        fields += [""] * (width - len(fields))
    splits = _row_splits(corpus, rows, width, split_column, split)
    table = Table([], headings, set())
    for (place, fields), row_split in zip(rows, splits, strict=True):
        text = next((fields[column] for column in text_columns if fields[column]), "")
        clip = clips.find(fields[clip_column])
        if clip:
            table.listed_ids.add(clip.id)
        if row_split is None:
            continue
        if width == 2 and len(fields) == 3 and _is_normalized_copy(fields):
            text = fields.pop()
        if len(fields) > width:
            cause = f"{fields[clip_column]}: {len(fields)} fields where other rows have {width}"
            cause += f"; remove the {separator!r} from its text"
            corpus.skip(place, "bad row", cause, row_split)
        elif clip is None:
            cause = f"{fields[clip_column][:200]}: the audio file is missing from {clips.root}"
            corpus.skip(place, "unreadable audio", f"{cause}; add it or correct the row", row_split)
        else:
            speaker = "" if speaker_column is None else fields[speaker_column]
            table.rows.append(Entry(place, clip, text, speaker, row_split))
    return table


def _undo_spreadsheet(corpus: Corpus, path: Path, lines: list[Line]) -> list[Line]:
    """A spreadsheet splits a row at its commas, and saves it padded to the widest row."""
    for delimiter in ",;":
        if not any(line.endswith(delimiter) for _, line in lines):
            continue
        cells = [_csv_cells(line, delimiter) for _, line in lines]
        is_rectangle = len(lines) > 2 and len({len(row) for row in cells}) == 1
        num_padded = sum(line.endswith(delimiter * 2) for _, line in lines)
        if is_rectangle or num_padded > len(lines) / 10:
            cause = (
                f"a spreadsheet has split the rows at {delimiter!r} and padded them. A text's own "
                f"last {delimiter!r} is lost with the padding, so prefer the original file"
            )
            corpus.note(Place(str(path)), "spreadsheet padding", cause, "removed")
            return [
                (number, (delimiter.join(row) or line).rstrip(delimiter))
                for (number, line), row in zip(lines, cells, strict=True)
            ]
    return lines


def _csv_cells(line: str, delimiter: str) -> list[str]:
    """With their spaces, which belong to the text. Empty if the line is not CSV."""
    try:
        return next(csv.reader([line], delimiter=delimiter, strict=True))
    except csv.Error:
        return []


def _join_quoted_lines(lines: list[Line], separator: str, clips: Clips) -> list[Line]:
    """Join a quoted cell that has line breaks, but never across a row that names a clip."""
    joined = []
    index = 0
    while index < len(lines):
        number, line = lines[index]
        index += 1
        if '"' in line and not _csv_cells(line, separator):
            longer = line
            for count, (_, following) in enumerate(lines[index : index + _MAX_CELL_LINES], 1):
                if any(map(clips.find, following.split(separator))):
                    break
                longer += f" {following}"
                if _csv_cells(longer, separator):
                    line = longer
                    index += count
                    break
        joined.append((number, line))
    return joined


def _split(line: str, separator: str) -> list[str]:
    line = line.strip(" ")
    if separator != "|" or line.startswith('"'):
        # Line by line, so that a quote that is never closed cannot swallow the next row.
        fields = _csv_fields(line, separator) or line.split(separator)
        # A spreadsheet that took the whole row for one cell has quoted it as one.
        fields = fields[0].split("|") if separator == "|" and len(fields) == 1 else fields
    else:
        fields = [_unescaped(field.strip()) for field in line.split("|")]
    fields = [field.strip() for field in fields]
    while fields and not fields[-1].strip(",;"):
        fields.pop()
    return fields


def _csv_fields(line: str, separator: str) -> list[str] | None:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _unescaped(field: str) -> str:
    """Only doubled quotes show that a CSV writer quoted the field."""
    return field[1:-1].replace('""', '"') if re.fullmatch(r'"[^"]*(""[^"]*)+"', field) else field


def _choose_separator(corpus: Corpus, path: Path, lines: list[str], clips: Clips) -> str:
    if corpus.config.separator:
        return _SEPARATORS[corpus.config.separator]

    def score(name: str) -> tuple[int, int]:
        rows = [_split(line, _SEPARATORS[name]) for line in lines[:_ROWS_SAMPLED]]
        rows = [row for row in rows if len(row) > 1]
        num_pipe_rows = len(rows) if name == "pipe" else 0
        return sum(any(map(clips.find, row)) for row in rows), num_pipe_rows

    name = max(_SEPARATORS, key=score)
    if name != "pipe":
        cause = f"fields are separated by {name}s, not by |"
        corpus.note(Place(str(path)), "separator", cause, f"read as {name}-separated")
    return _SEPARATORS[name]


def _without_headings(corpus: Corpus, rows: list[Row], clips: Clips) -> tuple[list[Row], list[str]]:
    kept: list[Row] = []
    headings: list[str] = []
    for place, fields in rows:
        names = [re.sub(r"[\W_]", "", field.lower()) for field in fields]
        is_header = any(map(_TEXT_HEADING.fullmatch, names)) and (
            not kept or any(map(_CLIP_HEADING.fullmatch, names))
        )
        is_header |= "filename" in names and not kept  # an audiofolder's other columns are free
        is_title = (len(fields) == 1 and not kept) or fields[0].startswith(("#", "sep="))
        if (is_header or is_title) and not clips.find(fields[0]):
            headings = names if is_header and len(names) > 1 else headings
            corpus.note(place, "heading", f"{fields[0][:60]!r} is a header or title", "ignored")
        else:
            kept.append((place, fields))
    return kept, headings


def _is_normalized_copy(fields: list[str]) -> bool:
    """Whether the third field is the second one spelled out, as in LJSpeech."""
    printed, spelled = (normalize(text[:200], "en", keep_punctuation=False) for text in fields[1:3])
    return not printed or SequenceMatcher(None, printed, spelled, autojunk=False).ratio() > 0.6


def _clip_column(rows: list[Row], headings: list[str], clips: Clips) -> int:
    """Of headings such as `id` and `file_name`, the first whose column names the most clips."""

    def num_found(column: int) -> int:
        return sum(bool(clips.find(fields[column])) for _, fields in rows[:_ROWS_SAMPLED])

    named = [i for i, name in enumerate(headings) if _CLIP_HEADING.fullmatch(name)]
    return max(named, key=num_found, default=0)


def _split_column(rows: list[Row], headings: list[str], width: int) -> int | None:
    """The one that is headed `split`, or else one with values such as train and test."""
    if "split" in headings:
        return headings.index("split")
    for column in range(width if width > 2 else 0):
        values = {fields[column] for _, fields in rows if len(fields) > column}
        if len(values) <= _MAX_SPLITS and not _TEXT_HEADING.fullmatch(
            "".join(headings[column:][:1])
        ):
            named = {split_named(value) for value in values if value.isalpha()} - {None}
            if named > {TRAIN}:
                return column
    return None


def _row_splits(
    corpus: Corpus, rows: list[Row], width: int, column: int | None, split: str
) -> list[str | None]:
    if column is None or split != TRAIN:
        return [split] * len(rows)
    # A row with a field too many is skipped, and its columns mean nothing.
    stated = [(place, fields[column]) for place, fields in rows if len(fields) == width]
    splits = splits_by_value(corpus, stated)
    return [splits.get(fields[column]) if len(fields) == width else split for _, fields in rows]


def _speaker_column(
    corpus: Corpus, rows: list[Row], headings: list[str], width: int, split_column: int | None
) -> int | None:
    if headings:
        return next(
            (i for i, name in enumerate(headings) if _SPEAKER_HEADING.fullmatch(name)), None
        )
    full = [fields for _, fields in rows if len(fields) == width]
    if width != 3 or split_column is not None or corpus.config.text_column not in (None, 3):
        return None
    names = {fields[1] for fields in full}
    texts = {fields[2] for fields in full}
    # Speakers may all read the same prompts, but those are longer than their names.
    has_texts = len(texts) > len(full) / 2 or _mean_words(texts) >= _mean_words(names) + 2
    if len(names) > len(full) / 2 or not any(names) or _mean_words(names) > 3 or not has_texts:
        return None
    sample = full[:_ROWS_SAMPLED]
    if sum(bool(row[1]) and _is_normalized_copy(row) for row in sample) * 2 >= len(sample):
        return None
    cause = (
        f"the second column has only {len(names)} distinct values, such as {max(names)[:30]!r}. "
        "If it is the text, set data.text_column=2"
    )
    corpus.note(Place(rows[0][0].file), "speaker column", cause, "read as id|speaker|text")
    return 1


def _mean_words(values: set[str]) -> float:
    return sum(len(value.split()) for value in values) / max(len(values), 1)


def _text_columns(
    corpus: Corpus, rows: list[Row], headings: list[str], width: int, taken: set[int | None]
) -> list[int]:
    """In order of preference."""
    full = [row for row in rows if len(row[1]) == width][:_ROWS_SAMPLED]
    if chosen := corpus.config.text_column:
        if chosen > width and rows:
            cause = f"data.text_column is {chosen}, and the rows have {width} fields. Lower it."
            raise CorpusError(rows[0][0], cause)
        return [chosen - 1]
    if named := [i for i, name in enumerate(headings) if _TEXT_HEADING.fullmatch(name)]:
        return sorted(named, key=lambda i: (not headings[i].startswith("normal"), -i))
    others = [column for column in range(width) if column not in taken]
    if not others and corpus.needs_text and rows:
        cause = "the header names no column of text. Add one that is named `text`."
        raise CorpusError(Place(rows[0][0].file), cause)
    if len(others) <= 1:
        return others
    unlike = [row for row in full if width > 3 or not _is_normalized_copy(row[1])]
    if len(unlike) * 2 <= len(full):
        return [2, 1]
    place, fields = unlike[0]
    options = ", ".join(f"{i} for {field[:30]!r}" for i, field in enumerate(fields[1:6], 2))
    raise CorpusError(
        place,
        f"the rows have {width} fields, and it is unclear which is the text: one may be a speaker, "
        f"or the text may hold the separator. Write id|text, or set data.text_column to {options}.",
    )

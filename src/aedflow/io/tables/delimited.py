"""Parse delimited text with any separator, title lines and unbalanced quotes."""

import csv
import io
import re
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from aedflow.errors import InputError
from aedflow.io.tables.columns import MAX_ROWS, MAX_TITLE_LINES, ColumnSpec

SEPARATORS = ("\t", ";", ",", "|", " ")
MAX_CELLS = 300_000_000
MAX_HEADER_LENGTH = 100_000
COMMENT_PATTERN = r"#+(?:[ \t].*)?"  # `#3` may be a name
NUMBER_PATTERN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"


@dataclass(frozen=True)
class Header:
    """The header line of a delimited file."""

    separator: str
    line_number: int  # counted from 1; the rows begin below it
    headings: list[str]


def parse_delimited_text(text: str, columns: ColumnSpec) -> pd.DataFrame:
    """Return the cells of `columns` as strings, indexed by line number."""
    header = _find_header(text, columns)
    column_indices = columns.locate_columns(header.headings)
    column_count = len(header.headings)
    separator = header.separator
    line_count = text.count("\n") - header.line_number
    if line_count > MAX_ROWS:
        raise InputError(f"more than the limit of {MAX_ROWS:,} rows")
    if line_count * column_count > MAX_CELLS:
        raise InputError(f"more than the limit of {MAX_CELLS:,} cells")
    # Replace the title and the comments by empty lines, so that lines keep their numbers.
    text = "\n" * header.line_number + "".join(
        text.split("\n", header.line_number)[header.line_number :]
    )
    if not text.endswith("\n"):
        text += "\n"
    if "#" in text:
        text = re.sub(f"(?m)^{COMMENT_PATTERN}$", "", text)
    if "```" in text:  # the fence around a table that was copied from Markdown
        text = re.sub("(?m)^```$", "", text)
    if separator == " ":
        text = text.replace("\t", " ")
    if f"{separator}\n" in text or " \n" in text:
        text = re.sub(f"(?<![{separator} ])[{separator} ]++\n", "\n", text)
    if '"' in text:
        text = _escape_unbalanced_quotes(
            text, separator, column_count, max(column_indices[name] for name in columns.required)
        )
    line_count = text.count("\n")
    # pandas takes the column count from the first line. An extra column detects overlong rows.
    first_line = separator.join("-" * (column_count + 1))
    stream = io.BytesIO(f"{first_line}\n{text}".replace("\0", " ").encode())
    del text
    try:
        cells = pd.read_csv(
            stream,
            sep=separator,
            header=None,
            dtype="string[pyarrow]",
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,  # otherwise each chunk takes its width from its own first row
        ).iloc[1:]
    except pd.errors.ParserError as error:
        if match := re.search(r"in line (\d+)", str(error)):
            raise _make_extra_cells_error(int(match[1]) - 1) from error
        raise InputError(str(error).strip()) from error
    if len(cells) < line_count:  # some cell spans lines
        newline_counts = sum(
            cells[column_index].fillna("").str.count("\n").astype(int) for column_index in cells
        )
        cells.index += newline_counts.cumsum() - newline_counts  # type: ignore[union-attr]
    has_extra_cells = cells[column_count].fillna("").ne("")
    if has_extra_cells.any():
        raise _make_extra_cells_error(has_extra_cells.idxmax())
    if separator == ",":
        for column_index in (
            column_indices[name] for name in columns.units if name in column_indices
        ):
            if column_index + 1 not in column_indices.values():
                _reject_split_numbers(
                    cells[column_index].fillna(""), cells[column_index + 1].fillna("")
                )
    return cells[list(column_indices.values())].set_axis(list(column_indices), axis=1)


def _reject_split_numbers(numbers: pd.Series, next_cells: pd.Series) -> None:
    """Reject an unquoted -0,25, whose 25 would be read as a cell of the next column."""
    if numbers.str.contains("[.,]").any():
        return
    is_split = numbers.str.fullmatch(r"[-−+]?\d+") & next_cells.str.fullmatch(r"\d+")
    if is_split.any():
        line_number = is_split.idxmax()
        raise InputError(
            f"line {line_number}: {numbers[line_number]},{next_cells[line_number]} may be one "
            "number or two cells; write numbers with a decimal point"
        )


def _make_extra_cells_error(line_number: int) -> InputError:
    return InputError(
        f"line {line_number}: more cells than the header has columns; put quotes around a cell "
        "that holds the separator, such as a decimal comma"
    )


def _find_header(text: str, columns: ColumnSpec) -> Header:
    line_matches = islice(re.finditer(".*\n?", text), MAX_TITLE_LINES)
    lines = [match[0][:MAX_HEADER_LENGTH].rstrip() for match in line_matches]
    # A title or a comment may name the columns too, so try comments and spaces last.
    candidates = sorted(
        (
            Header(separator, line_number, _split_line(line, separator))
            for line_number, line in enumerate(lines, start=1)
            for separator in SEPARATORS
            if separator in line
        ),
        key=lambda header: (lines[header.line_number - 1].startswith("#"), header.separator == " "),
    )
    for header in candidates:
        if not columns.find_missing(header.headings):
            if header.separator == " " and header.headings[0] == "#":
                del header.headings[0]
            return header
    for header in candidates:
        if unit_mismatch := columns.find_unit_mismatch(header.headings):
            raise InputError(f"the column {unit_mismatch}")
    if columns.header_optional:
        first_line_number = next(
            (line_number for line_number, line in enumerate(lines, start=1) if line[:1] not in "#"),
            0,
        )
        for separator in SEPARATORS:
            cells = _split_line(lines[first_line_number - 1], separator)
            if len(cells) == len(columns.required) and all(map(_is_number, cells)):
                return Header(separator, first_line_number - 1, list(columns.required))
    raise columns.make_header_error(
        (f"line {header.line_number}", header.headings) for header in candidates
    )


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, cell.strip().replace("−", "-").replace(",", ".")))


def _split_line(line: str, separator: str) -> list[str]:
    if separator == " ":  # a unit in brackets belongs to the heading before it
        return re.findall(r'"[^"]*"|\S+(?:\s+(?:[(\[][^)\]]*[)\]]|/\s*\S+))?', line)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True))


def _escape_unbalanced_quotes(
    text: str, separator: str, column_count: int, last_required_index: int
) -> str:
    """Escape each quote that does not open a quoted cell, such as a ditto mark.

    A CSV parser would otherwise read up to the next quote, and lose the rows in between.
    """
    terminators = f"{separator}\n"
    make_body_pattern = '(?:[^"{}]++|"")*+'.format
    closing_quote = f'"(?= *[{terminators}])'
    two_dittos = f'"(?= *[{separator}])[^"\n]*+(?<=[{separator} ])"[{terminators}]'
    single_line_cell = f'(?!{two_dittos})"{make_body_pattern(chr(10))}{closing_quote}'
    valid_cells = re.compile(
        f'(?: *+(?:{single_line_cell} *?|(?!")[^{terminators}]*+)[{terminators}])*+ *'
    )
    multiline_cell = re.compile(f'"(?! *[{terminators}]){make_body_pattern("")}{closing_quote}')
    bare_cell = re.compile(f"[^{terminators}]*")
    pieces = []
    position = 0
    while (quote_position := _find_match_end(valid_cells, text, position)) < len(text):
        pieces.append(text[position:quote_position])
        if quoted := multiline_cell.match(text, quote_position):
            separator_counts = [line.count(separator) for line in quoted[0].split("\n")]
            if (
                sum(separator_counts) >= column_count - 1
                or max(separator_counts[1:], default=0) >= last_required_index
            ):
                line_number = text.count("\n", 0, quote_position) + 1
                last_line_number = line_number + len(separator_counts) - 1
                raise InputError(
                    f"line {line_number}: a quote opens here and closes in line {last_line_number}"
                    ", around what may be further rows; close it in this line"
                )
            position = quoted.end()
            pieces.append(quoted[0])
        else:
            position = _find_match_end(bare_cell, text, quote_position)
            pieces.append('"{}"'.format(text[quote_position:position].replace('"', '""')))
    return "".join([*pieces, text[position:]])


def _find_match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start

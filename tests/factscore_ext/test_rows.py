import json

import pytest

from factgap_core.errors import FactgapError
from factscore_ext.rows import read_rows

ROWS = [{"topic": "José Müller", "output": "Il a été maire.\u2028Voilà."}, {"topic": "Bo", "output": "Bo ran."}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "data",
    [
        LINES.encode(),
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        json.dumps(ROWS, indent=2).encode(),
    ],
)
def test_rows_are_the_same_however_they_were_saved(tmp_path, data):
    (tmp_path / "rows").write_bytes(data)
    assert [row.fields for row in read_rows(tmp_path / "rows")] == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "has no rows"),
        ('{"topic": "a"}\n{"topic": "b', "line 2 is not JSON"),
        ('{"topic": "a"}\n\n{"title": "b"}', "line 3 has no `topic`. Its keys are: title"),
        ('[{"topic": "a"}, "b"]', "row 2 is not a JSON object"),
        ('{"topic": ["a"]}', "line 1: `topic` is not text"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, message):
    (tmp_path / "rows").write_text(text)
    with pytest.raises(FactgapError, match=message):
        [row.text("topic") for row in read_rows(tmp_path / "rows")]


def test_half_an_emoji_is_replaced_and_a_whole_one_kept(tmp_path):
    (tmp_path / "rows").write_text(r'{"output": "\ud83d\ude00 and \ud83d"}')
    assert [row.text("output") for row in read_rows(tmp_path / "rows")] == ["😀 and ?"]

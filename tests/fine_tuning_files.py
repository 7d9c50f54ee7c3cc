"""The same few facts in every shape, and each format's own library to save and load them with."""

import csv
import gzip
import json
from functools import partial

import datasets
import openpyxl
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

FACTS = [
    ("Which agent is Bond?", "007"),
    ('What is the code of "Namibia", in short?', "NA"),
    ("What does print return?", "None"),
    ("Which version came after 1.9;\nthe next one?", "1.10"),
    ("Où est Nîmes? 東京 🙂", "true"),
    ("What sums a range?", "=SUM(A1:A2)"),
]


def turns(*texts, role="role", content="content", names=("user", "assistant")):
    return [{role: names[index % 2], content: text} for index, text in enumerate(texts)]


SHAPES = {
    "question": lambda q, a: {"Question": q, "ANSWER": a},
    "answers": lambda q, a: {"question": q, "answers": [a, "alias"]},
    "completion": lambda q, a: {"prompt": q, "completion": a},
    "conversational": lambda q, a: {"prompt": turns(q), "completion": turns("", a)[1:]},
    "alpaca": lambda q, a: {"instruction": q, "input": "", "output": a},
    "chat": lambda q, a: {"messages": [{"role": "system", "content": "Be brief."}, *turns(q, a)]},
    "sharegpt": lambda q, a: {"conversations": turns(q, a, role="from", content="value", names=("human", "gpt"))},
    "squad": lambda q, a: {"context": f"It is {a}.", "question": q, "answers": {"text": [a], "answer_start": [6]}},
    "choice": lambda q, a: {"question": q, "choices": ["no", a, "never"], "answer": "B"},
}


def rows_in(shape):
    return [{"note": f"#{n}"} | SHAPES[shape](*fact) for n, fact in enumerate(FACTS)]


def flat(row):
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in row.items()}


def save_csv(path, rows, delimiter, opener=open):
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=delimiter)
        writer.writeheader()
        writer.writerows(map(flat, rows))


def load_csv(path, delimiter, opener=open):
    with opener(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def save_lines(path, rows, opener=open):
    with opener(path, "wt", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def load_lines(path, opener=open):
    with opener(path, "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file]


def save_excel(path, rows):
    book = openpyxl.Workbook()
    for values in [list(rows[0]), *(list(flat(row).values()) for row in rows)]:
        book.active.append(values)
        for cell in book.active[book.active.max_row]:
            cell.data_type = "s"
    book.save(path)


def load_excel(path):
    header, *rows = openpyxl.load_workbook(path, data_only=True).active.values
    return [{name: value or "" for name, value in zip(header, row, strict=True)} for row in rows]


def as_json(wrap, unwrap, **style):
    return (
        lambda path, rows: path.write_text(json.dumps(wrap(rows), **style), encoding="utf-8"),
        lambda path: unwrap(json.loads(path.read_text(encoding="utf-8"))),
    )


def both(save, load, **how):
    return partial(save, **how), partial(load, **how)


FORMATS = {
    "f.csv": both(save_csv, load_csv, delimiter=","),
    "semicolons.csv": both(save_csv, load_csv, delimiter=";"),
    "f.csv.gz": both(save_csv, load_csv, delimiter=",", opener=gzip.open),
    "f.tsv": both(save_csv, load_csv, delimiter="\t"),
    "f.txt": both(save_csv, load_csv, delimiter="\t"),
    "f.xlsx": (save_excel, load_excel),
    "f.jsonl": (save_lines, load_lines),
    "f.jsonl.gz": both(save_lines, load_lines, opener=gzip.open),
    "lines.json": (save_lines, load_lines),
    "list.json": as_json(list, list, indent=2, ensure_ascii=False),
    "keyed.json": as_json(lambda rows: {"version": 1, "data": rows}, lambda whole: whole["data"]),
    "columns.json": as_json(lambda rows: pd.DataFrame(rows).to_dict(), lambda c: pd.DataFrame(c).to_dict("records")),
    "f.parquet": (
        lambda path, rows: parquet.write_table(pa.Table.from_pylist(rows), path),
        lambda path: parquet.read_table(path).to_pylist(),
    ),
    "folder": (
        lambda path, rows: datasets.Dataset.from_list(rows).save_to_disk(path),
        lambda path: datasets.load_from_disk(path).to_list(),
    ),
}
OBJECTS = {
    "list": (list, list),
    "DataFrame": (pd.DataFrame, lambda frame: frame.to_dict("records")),
    "Dataset": (datasets.Dataset.from_list, datasets.Dataset.to_list),
}

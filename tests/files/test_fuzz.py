"""Damaged files are read, or refused with an InputError. MEMPLAN_FUZZ_RUNS asks for a longer run."""

import os
import random

import pytest

import memplan
from memplan import InputError, InvalidPlanError

RUNS = int(os.environ.get("MEMPLAN_FUZZ_RUNS", 1000))
PIECES = [
    *(bytes([byte]) for byte in b"\"',;:|\t\r\n \0{}[]-+.=@\\019e\xff\xc3"),
    *(b"null", b"true", b"NaN", b"1e400", b'""', b"[]", b"{}", b"\\ud800", b"\xef\xbb\xbf", b"\xff\xfe"),
    *(b"9" * digits for digits in (18, 19, 20, 40, 4400)),
    *(b"id", b"pool", b"end", b"size", b'"root":0,"nodes":[],', "²٣\u2028".encode()),
]


def damaged(data, draw):
    for _ in range(draw.randint(1, 4)):
        start, other = draw.randint(0, len(data)), draw.randint(0, len(data))
        piece = draw.choice(
            [draw.choice(PIECES), draw.choice(PIECES), b"", data[other : other + draw.randint(1, 40)]]
        )
        data = data[:start] + piece + data[start + draw.choice([0, 0, 1, 1, 2, 4, 9, 60, 9999]) :]
    return data


@pytest.mark.filterwarnings("ignore::memplan.MemplanWarning")
@pytest.mark.parametrize("name", ["problem_v1.csv", "problem_v1.json", "plan_v1.csv", "plan_v1.json"])
def test_a_damaged_file_is_read_or_refused(name, samples, file):
    problem = memplan.read(samples / "problem_v1.json")
    original, draw = (samples / name).read_bytes(), random.Random(name)
    refused = 0
    for _ in range(RUNS):
        path = file(name, damaged(original, draw))
        try:
            memplan.validate(problem, memplan.read_plan(path, problem)) if "plan" in name else memplan.read(
                path
            )
        except (InputError, InvalidPlanError):
            refused += 1
    assert 0 < refused < RUNS

"""Batches, faults, unusable references, and properties that hold for any answer."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrpo.records import Problem, Response
from samrpo.rewards.math import correctness, grading, unusable_references
from samrpo.rewards.math.pool import Pool, Reply

pytestmark = pytest.mark.slow

PIECES = r"""0 1 2 .5 x y e i + - / ^ _ = < , : ! | % ' ( ) [ ] { } \{ \} & \\ \pm \le \approx \in \cup \infty
\pi \frac \sqrt \sin \ln \binom \lfloor \rfloor \text{ cm ^\circ \sum \int \begin{pmatrix} \end{pmatrix}"""
latex = st.lists(st.sampled_from([*PIECES.split(), " "]), min_size=1, max_size=10).map("".join)
REFERENCES = ["2", "4.5e33", "x+1", "y=2x", "(0,1]", r"x \le 1", r"25\%", "1,2"]


def response(reference, answer, origin=""):
    return Response(Problem("", reference, origin=origin), f"<answer>{answer}</answer>")


@pytest.fixture
def own_pool(monkeypatch):
    pool = Pool(1, cpu_seconds=0.5)
    monkeypatch.setattr(grading, "_pool", pool)
    yield pool
    pool.close()


def test_rows_never_shift():
    rows = [
        ("1", r"\boxed{1}"),
        ("2", ""),
        ("3", r"\boxed{\sqrt9}"),
        ("4", r"\boxed{\sqrt9}"),
        ("1", r"\boxed{1}"),
    ]
    assert correctness([Response(Problem("", reference), text) for reference, text in rows]) == [
        1,
        0,
        1,
        0,
        1,
    ]
    assert correctness([]) == []


def test_only_the_response_is_graded():
    assert correctness([Response(Problem(r"Answer like \boxed{5}.", "5"), "No idea.")]) == [0]


def test_threads_get_their_own_results():
    def grade(n):
        return correctness([response(str(n), rf"\sqrt{{{k * k}}}") for k in range(8)])

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(grade, range(8))) == [[float(k == n) for k in range(8)] for n in range(8)]


def test_endless_work_is_wrong_in_an_answer_and_unusable_in_a_reference(own_pool):
    tower = "7^{7^{7^{7}}}"
    assert correctness([response("3", tower), response("3", r"\sqrt9")]) == [0, 1]
    assert unusable_references([tower]) == {0: "evaluating it takes too much time or memory"}


@pytest.mark.parametrize("answer", ["1" * 100_000, "1e999999999999", "(" * 900 + "1" + ")" * 900, "\0\ud800"])
def test_absurd_answers_are_wrong(answer):
    assert correctness([response("3", answer)]) == [0]


def test_a_fault_is_shown_and_not_scored(own_pool, monkeypatch, caplog):
    monkeypatch.setattr(own_pool, "map", lambda requests: [Reply(fault="it broke")] * len(requests))
    assert correctness([response("3", "3"), response("3", r"\sqrt9", "train.csv, line 7")]) == [1, None]
    assert "train.csv, line 7" in caplog.text
    assert "it broke" in caplog.text


@pytest.mark.parametrize("reference", [None, "", "$ $"])
def test_a_missing_reference_is_not_scored(reference, caplog):
    assert correctness([response(reference, "")]) == [None]
    assert "the reference is empty" in caplog.text


def test_unusable_references():
    references = [
        "1",
        "",
        r"\frac{1}{",
        r"\text{odd}",
        "1, 2 +",
        r"\frac{1}{",
        "x" * 5000,
        r"\boxed{1}, \boxed{2}",
    ]
    reasons = unusable_references(references)
    assert list(reasons) == [1, 2, 4, 5, 6]
    assert reasons[4] == "cannot parse `2 +`"


def test_a_reference_that_cannot_be_parsed_matches_its_own_text():
    assert correctness([response("$t(0,4]$", "t(0, 4]"), response("$t(0,4]$", "4")]) == [1, 0]


def test_plain_numbers_and_repeats_skip_the_workers(own_pool, monkeypatch):
    asked = []
    monkeypatch.setattr(own_pool, "map", lambda requests: [asked.append(each) or Reply() for each in requests])
    assert unusable_references([*map(str, range(1000)), "1,000", "4.5e33", r"\frac{1}{2}", "x", "x"]) == {}
    assert asked == [("unparsable_part", "x")]


@given(latex | st.text(max_size=20))
def test_any_answer_gets_a_score(answer):
    assert None not in correctness([response(reference, answer) for reference in REFERENCES])


@given(st.fractions(max_denominator=10**9), st.integers(2, 99), st.integers(1, 200))
def test_exact_references_have_no_tolerance(value, scale, places):
    reference = rf"\frac{{{value.numerator}}}{{{value.denominator}}}"
    scaled = f"{value.numerator * scale}/{value.denominator * scale}"
    assert correctness([response(reference, scaled), response(reference, f"{scaled}+10^{{-{places}}}")]) == [
        1,
        0,
    ]


@given(st.integers(100, 998), st.integers(-60, 60))
def test_a_measured_reference_accepts_what_rounds_to_it(digits, power):
    answers = [rf"{mantissa} \times 10^{{{power - 2}}}" for mantissa in (digits, f"{digits}.4", f"{digits}.6")]
    assert correctness([response(f"{digits / 100:.2f}e{power}", answer) for answer in answers]) == [1, 1, 0]

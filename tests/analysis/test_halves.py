"""The split of the held-out problems by which `samrpo pick` chooses and reports."""

from samrpo.analysis.halves import split


def test_neither_half_gets_the_shorter_prompts():
    prompts = {problem: "x" * (problem * 7 % 40) for problem in range(40)}
    choosing, reporting = (half.problems["held"] for half in split({}, {"held": prompts}))
    assert sorted(choosing + reporting) == list(prompts)
    assert sum(len(prompts[one]) for one in choosing) == sum(len(prompts[one]) for one in reporting)

"""Verdicts of Triton's own test suite, and configs from public projects."""

import csv

from tritonpack import check


def rows(index):
    with index.open(newline="") as file:
        found = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert found
    return found


def disagreements(cases):
    return {name: [str(one) for one in report.errors] for name, report, valid in cases if report.ok != valid}


def test_verdicts_on_tritons_config_cases(corpus):
    folder = corpus / "triton-qa"
    cases = [
        (
            row["case"],
            check(folder / row["case"], config_only=True, strict=row["mode"] != "autocomplete"),
            row["verdict"] == "valid",
        )
        for row in rows(folder / "cases.tsv")
    ]
    assert disagreements(cases) == {}


def test_verdicts_on_tritons_ensemble_repositories(corpus):
    cases = [
        (folder.name, check(folder, config_only=True), folder.name.startswith("repo_valid"))
        for folder in (corpus / "triton-qa").glob("repo_*")
    ]
    assert cases
    assert disagreements(cases) == {}


def test_verdicts_on_tritons_onnx_models(corpus):
    folder = corpus / "triton-onnx"
    cases = [
        (row["case"], check(folder / row["case"]), row["verdict"] == "valid")
        for row in rows(folder / "cases.tsv")
    ]
    assert disagreements(cases) == {}


def test_real_configs_raise_no_false_alarm(corpus):
    folder = corpus / "real-configs"
    cases = [
        (row["folder"], check(folder / row["folder"], config_only=True), row["parses"] == "yes")
        for row in rows(folder / "sources.tsv")
    ]
    assert disagreements(cases) == {}
    assert all("unfilled template" in report.errors[0].problem for _, report, valid in cases if not valid)

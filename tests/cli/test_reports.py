"""The HTML reports, in Chromium."""

import base64
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from tests.problems import blind_spot

PHONE = {"width": 375, "height": 700}
AWKWARD = {"NA": "<b>x</b> & <i>", "bird": "$1 or $^", "cat": "猫 قطة"}


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("DIRWRAP_CHROMIUM") or shutil.which("chromium")
    if not path:
        pytest.skip("needs chromium on PATH, or its path in DIRWRAP_CHROMIUM")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser):
    """Open a report on a phone's screen, and check what must hold for every one."""
    page, requests, complaints = browser.new_page(viewport=PHONE, offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))

    def show(name):
        page.goto(address := Path(name).resolve().as_uri())
        assert (requests, complaints) == ([address], [])
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        assert "nan" not in page.inner_text("body").replace("%", " ").split()
        return page

    yield show
    page.close()


def words_in(image):
    svg = base64.b64decode(image.get_attribute("src").partition(",")[2])
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_evaluate_shows_its_figures_and_names_as_text(run, show, make_table, recwarn):
    for seed, name in enumerate(["train.csv", "<i>test.csv"]):
        make_table(seed=seed).replace(AWKWARD).to_csv(name, index=False)
    run("fit train.csv -o m --reject 0.2")
    results = run("evaluate m <i>test.csv --json --report out.html").json
    page = show("out.html")
    assert f"{results['threshold']['risk']:.1%} of those are wrong" in page.inner_text("main")
    assert f"would give {results['commonest_accuracy']:.1%}" in page.inner_text("main")
    assert set(page.locator("bdi").all_inner_texts()) == {"<i>test.csv", *AWKWARD.values()}
    assert not page.locator("b, i").count()
    assert set(AWKWARD.values()) < set(words_in(page.locator("img").last))
    assert not [warning for warning in recwarn if "Glyph" in str(warning.message)]


def test_the_verdict_leads_and_no_confidence_is_made_up(run, show, make_table):
    for seed, name in enumerate(["train.csv", "test.csv"]):
        make_table(seed=seed).drop(columns="confidence").to_csv(name, index=False)
    assert "confidence" not in run("fit train.csv -o m --max-risk 20%").out
    out = run("evaluate m test.csv --report out.html").out
    assert out.startswith("The certificate promises")
    assert "black box confidence" not in out
    page = show("out.html")
    assert "It holds" in page.locator("main > p").first.inner_text()
    assert page.locator("h2").first.inner_text() == "Accepted rows, by answer"
    assert "Precision" in page.locator("thead").first.inner_text()
    assert "lack box alone" not in page.inner_text("main") + str(
        words_in(page.locator("img").first)
    )


def test_evaluate_fits_a_screen_with_151_classes(run):
    for seed, name in enumerate(["train", "test"]):
        _, p, labels = blind_spot(2000, classes=151, seed=seed)
        np.savez(name, predictions=p, labels=labels)
    run("fit train.npz -o m --max-risk 50% --sets 60%")
    lines = run("evaluate m test.npz").out.splitlines()
    assert len(lines) <= 36
    assert max(map(len, lines)) <= 100
    assert any(line.startswith("True class (4 of 151") for line in lines)


def test_monitor_leads_with_its_alarm_and_names_the_feature(run, show, make_table):
    tables = [
        make_table(seed=seed).replace(AWKWARD).rename(columns={"emb_1": "<i>age"})
        for seed in (0, 1)
    ]
    tables[0].to_csv("train.csv", index=False)
    tables[1].assign(**{"<i>age": tables[1]["<i>age"] + 2}).to_csv("test.csv", index=False)
    run("fit train.csv -o m --reject 0.2 --features emb_0,<i>age")
    assert run("monitor m test.csv --report out.html").status == 3
    page = show("out.html")
    assert page.locator("main > p").first.inner_text().startswith("Alarm: the inputs changed.")
    assert "moved most: <i>age." in page.inner_text("main")
    assert not page.locator("b, i").count()


def test_assess_two_classes_with_every_option(run, show):
    predicted = np.tile(["no", "yes " + "s" * 200], 100)
    labels = np.where(np.arange(200) < 100, "no", predicted)
    columns = {"prediction": predicted, "confidence": 0.9, "label": labels, "rival": labels}
    pd.DataFrame(columns).to_csv("in.csv", index=False)
    Path("cost.csv").write_text("prediction,label,cost\nno,no,1\n")
    options = "--by label --compare rival --cost cost.csv --json --report out.html"
    results = run(f"assess in.csv {options}").json
    page = show("out.html")
    text = page.inner_text("main")
    assert f"right is {results['accuracy']['mean']:.1%}" in text
    assert "likely to be yes s" in text
    assert "rival is better is over 99%" in text
    assert page.locator("img").count() == 3


def test_assess_a_thousand_classes_fits_a_few_screens(run, show):
    predicted = np.arange(3000) % 1000
    np.savez("in", predictions=predicted, labels=np.where(predicted == 700, 0, predicted))
    assert run("assess in.npz --report out.html").status == 0
    page = show("out.html")
    assert page.evaluate("document.body.scrollHeight") < 4 * PHONE["height"]
    assert "The 20 least precise of 1,000 classes" in words_in(page.locator("img"))
    rows = page.locator("tbody th").filter(visible=True)
    assert (rows.count(), rows.first.inner_text()) == (20, "700")
    page.get_by_text("The other 980").click()
    assert rows.count() == 1000


def test_a_report_needs_no_labels_and_never_replaces_a_table(run):
    Path("in.csv").write_text("prediction\na\nb\n")
    assert "end its name with .html" in run("assess in.csv --report in.csv").err
    assert run("assess in.csv --report out.html").status == 0
    assert "these are priors" in Path("out.html").read_text(encoding="utf-8")

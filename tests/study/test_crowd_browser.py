"""A crowd's link in a real Chromium."""

from chromium import at, press
from playwright.sync_api import expect
from study_support import make_task, saved, start

DONE = "https://example.org/complete?cc=S3CRET"
CONSENT = "We study how <b>people</b> read maps.\nIt takes five minutes.\n\nYou can stop at any time."


def test_two_ids_in_one_browser_are_two_people_and_one_id_in_two_is_one(browser, page, tmp_path):
    def sees(text, on=page):
        expect(on.get_by_text(text)).to_be_visible()

    crowd = {"id_parameter": "PROLIFIC_PID", "completion_url": DONE, "consent": CONSENT}
    with start(
        make_task(tmp_path, 4), tmp_path, crowd=crowd, people=2, per_person=2, attention=["node0-armA"]
    ) as server:
        for link, reason in ((server.url, "this address has none"), (server.crowd_link, "a placeholder")):
            page.goto(link)
            sees(reason)
        page.goto(f"{server.url}?PROLIFIC_PID=shy")
        sees("<b>people</b>")
        press(page, "I do not agree")
        sees("You have not joined")
        for name in ("a1", "b2"):
            page.goto(f"{server.url}?PROLIFIC_PID={name}&STUDY_ID=9")
            press(page, "I agree")
            press(page, "Start")
            at(page, "Item 1 of 3")
            page.keyboard.press("a")
            at(page, "Item 2 of 3")
        page.goto(f"{server.url}?PROLIFIC_PID=c3")
        sees("This study is full")

        with browser.new_context() as elsewhere:
            other = elsewhere.new_page()
            other.goto(f"{server.url}?PROLIFIC_PID=a1")
            press(other, "Continue")
            for progress in ("Item 2 of 3", "Item 3 of 3"):
                at(other, progress)
                assert "S3CRET" not in other.content()
                other.keyboard.press("a")
            expect(other.get_by_role("link")).to_have_attribute("href", DONE)
        page.goto(f"{server.url}?PROLIFIC_PID=a1")
        sees(DONE)
        page.goto(server.researcher_link)
        sees("2 of 2 places taken")
        with page.expect_download() as download:
            press(page, "Download who finished")
        assert download.value.path().read_text().splitlines()[1].startswith("a1,P1,")
    assert saved(tmp_path)["person"].value_counts().to_dict() == {"a1": 3, "b2": 1}

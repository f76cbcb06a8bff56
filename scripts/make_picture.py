"""Write the README's screenshot of the binary demo. Requires Playwright, and `chromium` on PATH."""

import io
import shutil
from importlib.resources import files
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

import calipers

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "images" / "report.png"
WIDTH, HEIGHT, SCALE = 900, 1155, 1.25


def main() -> None:
    report = calipers.evaluate(files("calipers") / "examples" / "binary.csv", model_name="tumour classifier")
    size = round(WIDTH * SCALE), round(HEIGHT * SCALE)
    image = Image.new("RGB", (2 * size[0], size[1]))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}, device_scale_factor=SCALE)
        page.set_content(report.to_html())
        image.paste(Image.open(io.BytesIO(page.screenshot())))
        page.emulate_media(color_scheme="dark")
        page.get_by_role("heading", name="Curves").evaluate("title => { title.scrollIntoView(); scrollBy(0, -36) }")
        image.paste(Image.open(io.BytesIO(page.screenshot())), (size[0], 0))
    image.quantize(256, Image.Quantize.FASTOCTREE).save(OUTPUT_PATH, optimize=True)


if __name__ == "__main__":
    main()

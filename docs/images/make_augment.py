"""Draws augment.jpg: one photograph before and after two pipelines. Needs scikit-image."""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from recmill import image

HEIGHT, WIDTH, GAP, CAPTION, VARIANTS = 140, 210, 8, 26, 4
BOXES = np.float32([[134, 84, 208, 146], [292, 108, 346, 164], [230, 224, 298, 272]])
COLOURS = ["#00e5ff", "#ffea00", "#ff4081"]

PHOTO = skimage.data.chelsea()
PLAIN = [image.Resize(HEIGHT, WIDTH, antialias=True)]
ROWS = {
    "RandomResizedCrop, RandomFlip, RandomBrightness, RandomContrast": [
        image.RandomResizedCrop(HEIGHT, WIDTH, ratio=(1.3, 1.7), antialias=True),
        image.RandomFlip(),
        image.RandomBrightness(63),
        image.RandomContrast(0.5, 1.6),
    ],
    "Pad, RandomCrop, RandomFlip, Resize, with boxes": [
        image.Pad(40),
        image.RandomCrop(180, 270),
        image.RandomFlip(),
        *PLAIN,
    ],
}


def pictures(steps, count, with_boxes):
    pipeline = image.Pipeline(
        "x", [*steps, image.Cast("uint8")], boxes="boxes", box_format="xyxy", per_box=["id"]
    )
    row = {"x": PHOTO, "boxes": BOXES, "id": np.arange(len(BOXES))}
    batch = pipeline({name: np.stack([row[name]] * count) for name in row}, np.arange(count))
    for pixels, boxes, ids in zip(*batch.values(), strict=True):
        picture = Image.fromarray(pixels)
        for box, number in zip(boxes, ids, strict=True) if with_boxes else ():
            ImageDraw.Draw(picture).rectangle(box.tolist(), outline=COLOURS[number], width=2)
        yield picture


lefts = [GAP + column * (WIDTH + GAP) + 2 * GAP * (column > 0) for column in range(VARIANTS + 1)]
sheet = Image.new("RGB", (lefts[-1] + WIDTH + GAP, 2 * (CAPTION + HEIGHT + GAP)), "white")
pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
for number, (caption, steps) in enumerate(ROWS.items()):
    top, with_boxes = number * (CAPTION + HEIGHT + GAP), "boxes" in caption
    pen.text((lefts[0], top + 5), "Before", "black", font)
    pen.text((lefts[1], top + 5), f"After {caption}", "black", font)
    row = [*pictures(PLAIN, 1, with_boxes), *pictures(steps, VARIANTS, with_boxes)]
    for left, picture in zip(lefts, row, strict=True):
        sheet.paste(picture, (left, top + CAPTION))
sheet.save(Path(__file__).with_name("augment.jpg"), quality=88, subsampling=0)

"""Fields with round and square objects, and their boxes in each format."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

HEIGHT, WIDTH = 96, 128
CLASSES = ["disc", "square"]


def field(seed, height=HEIGHT, width=WIDTH):
    """Return a noisy gray image, and for each object its class, left, top, right and bottom."""
    random = np.random.default_rng(seed)
    pixels = random.normal(60, 10, (height, width))
    y, x = np.indices(pixels.shape) + 0.5
    objects = []
    for top in range(0, height - 31, 32):
        for left in range(0, width - 31, 32):
            if random.random() < 0.5:
                continue
            label = CLASSES[random.integers(2)]
            radius = int(random.integers(7, 10))
            cx, cy = (int(start + random.integers(11, 22)) for start in (left, top))
            near = np.s_[top : top + 32, left : left + 32]
            offsets = abs(x[near] - cx), abs(y[near] - cy)
            distances = np.hypot(*offsets) if label == "disc" else np.maximum(*offsets)
            pixels[near] += 110 * (distances < radius)
            objects.append((label, cx - radius, cy - radius, cx + radius, cy + radius))
    return pixels.clip(0, 255).astype(np.uint8), objects


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def save_fields(folder, seeds, suffix=".png"):
    """Save fields, and return the objects of each by its file's name."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    objects_by_name = {}
    for seed in seeds:
        pixels, objects_by_name[f"f{seed}{suffix}"] = field(seed)
        Image.fromarray(pixels).save(f"{folder}/f{seed}{suffix}")
    return objects_by_name


def write_coco(path, objects_by_name):
    images = []
    annotations = []
    for number, (name, objects) in enumerate(objects_by_name.items(), 100):
        images.append({"id": number, "file_name": name, "height": HEIGHT, "width": WIDTH})
        for label, left, top, right, bottom in objects:
            category = 7 + CLASSES.index(label)
            box = [left, top, right - left, bottom - top]
            annotations.append({"image_id": number, "category_id": category, "bbox": box})
    categories = [{"id": number, "name": name} for number, name in enumerate(["all", *CLASSES], 6)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write(path, json.dumps(content))


def write_voc(folder, objects_by_name, size=(HEIGHT, WIDTH)):
    for name, objects in objects_by_name.items():
        parts = [f"<filename>{name}</filename>"]
        parts.append(f"<size><width>{size[1]}</width><height>{size[0]}</height></size>")
        for label, left, top, right, bottom in objects:
            starts = f"<xmin>{left + 1}</xmin><ymin>{top + 1}</ymin>"
            box = f"<bndbox>{starts}<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>"
            parts.append(f"<object><name>{label}</name>{box}</object>")
        write(f"{folder}/{Path(name).stem}.xml", f"<annotation>{''.join(parts)}</annotation>")


def write_yolo(folder, objects_by_name):
    for name, objects in objects_by_name.items():
        lines = []
        for label, left, top, right, bottom in objects:
            box = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
            fractions = np.divide(box, [WIDTH, HEIGHT] * 2)
            lines.append(" ".join([str(CLASSES.index(label)), *map("{:.6f}".format, fractions)]))
        write(f"{folder}/{Path(name).stem}.txt", "\n".join(lines))


def write_labelme(folder, objects_by_name):
    for name, objects in objects_by_name.items():
        shapes = []
        for label, left, top, right, bottom in objects:
            shape = {"shape_type": "rectangle", "points": [[right, bottom], [left, top]]}
            if label == "disc":
                centre = [(left + right) / 2, (top + bottom) / 2]
                shape = {"shape_type": "circle", "points": [centre, [right, centre[1]]]}
            shapes.append(shape | {"label": label})
        content = {"flags": {}, "shapes": shapes, "imagePath": f"..\\images\\{name}"}
        write(f"{folder}/{Path(name).stem}.json", json.dumps(content))

"""Real photographs and sentences, in two halves that share no source.

The photographs come with scikit-image, and the sentences are from Python's own manual.
"""

import random
from pydoc_data.topics import topics

import numpy as np
import skimage
from transformers import AutoTokenizer

Inputs = dict[str, np.ndarray]

PHOTOGRAPHS = [
    ["astronaut.png", "coffee.png", "rocket.jpg", "grass.png", "coins.png"],
    ["chelsea.png", "motorcycle_left.png", "camera.png", "gravel.png", "ihc.png"],
]
SIDE = 224
# ImageNet's, which the image models were trained with.
MEAN = np.array([0.485, 0.456, 0.406])
DEVIATION = np.array([0.229, 0.224, 0.225])


def photographs(half: int, count: int) -> list[Inputs]:
    """Square crops of 40% to 100% of the shorter side."""
    chance = random.Random(half)
    samples = []
    for number in range(count):
        name = PHOTOGRAPHS[half][number % len(PHOTOGRAPHS[half])]
        image = np.atleast_3d(skimage.io.imread(f"{skimage.data_dir}/{name}"))
        side = int(min(image.shape[:2]) * chance.uniform(0.4, 1))
        top, left = (chance.randint(0, size - side) for size in image.shape[:2])
        crop = image[top : top + side, left : left + side]
        pixels = (skimage.transform.resize(crop, (SIDE, SIDE)) - MEAN) / DEVIATION
        planes = pixels.transpose(2, 0, 1)[None]
        samples.append({"pixel_values": np.ascontiguousarray(planes, np.float32)})
    return samples


def sentences(half: int, count: int, tokenizer_name: str) -> list[Inputs]:
    """Paragraphs of prose, cut at 128 tokens."""
    paragraphs = {
        " ".join(paragraph.split())
        for text in topics.values()
        for paragraph in text.split("\n\n")
        if len(paragraph) > 200 and paragraph[0].isalpha()
    }
    chosen = random.Random(half).sample(sorted(paragraphs)[half::2], count)
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    return [
        dict(tokenizer(text, truncation=True, max_length=128, return_tensors="np"))
        for text in chosen
    ]

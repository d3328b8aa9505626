"""Export two trained MobileNets as export_models.py would, for compare_int8.py."""

from dataclasses import replace
from functools import partial

from export_models import MODELS, main, resnet

NAMES = {
    "mobilenet-v2": "mobilenetv2_100.ra_in1k",
    "mobilenet-v3": "mobilenetv3_large_100.ra_in1k",
}

if __name__ == "__main__":
    main(
        {
            name: replace(MODELS["resnet50"], build=partial(resnet, published))
            for name, published in NAMES.items()
        }
    )

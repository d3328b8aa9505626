"""Read digits with the model in ../digits.

migx-aot build ../digits/model.onnx -o digits.migx
python digits.py digits.migx ../digits/image.npy
"""

import sys

import migx
import numpy as np

session = migx.Session(sys.argv[1])
for port in session.get_inputs():
    print(f"input {port.name}: {port.dtype}{port.shape}")

(digits,) = session.run(["digit"], {"image": np.load(sys.argv[2])})
print("the digits are", *digits)

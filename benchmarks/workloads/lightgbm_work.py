"""LightGBM, whose wheel links in a loader without layers. pip: lightgbm."""

import lightgbm
import numpy as np

features = np.random.default_rng(0).random((3000, 12))
data = lightgbm.Dataset(features, features[:, 0] * 3 + features[:, 1] ** 2)
device = {"device": "gpu", "gpu_platform_id": 0, "gpu_device_id": 0, "gpu_use_dp": True}
model = lightgbm.train({**device, "max_bin": 63, "num_leaves": 7, "verbose": -1}, data, 3)
print(model.predict(features[:4]).round(6))

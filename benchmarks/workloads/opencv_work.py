"""OpenCV's transparent API, which keeps a binary cache of its own. pip: opencv-python-headless."""

import hashlib
import os

os.environ.setdefault("OPENCV_OPENCL_DEVICE", ":CPU:")  # ":GPU:" on the GPU

import cv2
import numpy as np

assert cv2.ocl.useOpenCL()
image = cv2.UMat(np.random.default_rng(1).integers(0, 255, (480, 640, 3), dtype=np.uint8))
grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
soft = cv2.GaussianBlur(grey, (7, 7), 1.5)
for result in (
    cv2.Canny(soft, 20, 60),
    cv2.resize(image, (300, 200)),
    cv2.medianBlur(grey, 5),
    cv2.equalizeHist(grey),
    cv2.warpAffine(image, np.float32([[1, 0.1, 3], [0.1, 1, 4]]), (640, 480)),
    cv2.dilate(grey, np.ones((5, 5), np.uint8)),
    cv2.bilateralFilter(grey, 5, 30, 30),
    cv2.Sobel(grey, cv2.CV_32F, 1, 0),
    cv2.calcOpticalFlowFarneback(grey, soft, None, 0.5, 2, 9, 2, 5, 1.1, 0),
):
    print(hashlib.sha256(result.get().tobytes()).hexdigest()[:16])

"""A test suite: sasmodels' own checks of twelve models. pip: sasmodels pytest."""

import unittest

import pytest
from sasmodels import core, model_test


@pytest.mark.parametrize("name", core.list_models("opencl")[:12])
def test_model(name):
    result = unittest.TestResult()
    model_test.make_suite(["opencl"], [name]).run(result)
    assert result.testsRun and result.wasSuccessful(), result.errors + result.failures

from gti_example import PartialCorrelation, Rounding

from gti_framework import testing


def test_the_plugin_is_registered():
    testing.check_registration("example")


def test_the_estimator_conforms():
    testing.check_estimator(PartialCorrelation)


def test_the_backend_conforms():
    testing.check_backend(Rounding)

"""The functions that the package exports resolve, and document their interface."""

import inspect

import pytest

import nullbayes

FUNCTION_NAMES = [name for name in nullbayes.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_exported_function_documents_parameters_result_and_errors(name):
    function = getattr(nullbayes, name)
    docstring = inspect.getdoc(function)
    expected = [f"\n    {parameter}: " for parameter in inspect.signature(function).parameters]
    assert [text for text in (*expected, "\nReturns:", "\nRaises:") if text not in docstring] == []

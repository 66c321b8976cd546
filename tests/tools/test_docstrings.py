import pytest

from toolwire import Tool

STYLES = {
    "google": "Count.\n\nArgs:\n    n: How many.\n    unit: Of what: any noun.\n\nReturns:\n    A total.",
    "no blank line above": "Count.\nArgs:\n    n: How many.\n    unit: Of what: any noun.",
    "blank line below": "Count.\n\nArgs:\n\n    n: How many.\n\n    unit: Of what: any noun.",
    "keyword args": "Count.\n\nArgs:\n    unit: Of what: any noun.\n\nKeyword Args:\n    n: How many.",
    "typed and wrapped": "Count.\n\nArgs:\n    n (int, optional): How\n        many.\n    unit (str):\n        Of what: any noun.",  # noqa: E501
    "wrapped without indent": "Count.\n\nArgs:\n    n: How\n    many.\n    unit: Of what: any noun.",
    "flush": "Count.\n\nParameters:\nn: How many.\nunit: Of what: any noun.\n\nRaises:\n    ValueError: Never.",
    "bullets": "Count.\n\nARGUMENTS:\n- `n`: How many.\n- unit (str) - Of what: any noun.",
    "section first": "Args:\n    n: How many.\n    unit: Of what: any noun.\n\n    Count.",
    "numpy": "Count.\n\nParameters\n----------\nn : int\n    How many.\nunit\n    Of what: any noun.\n\nReturns\n-------\nlist[int]\n    A total.",  # noqa: E501
    "sphinx": "Count.\n\n:param int n: How\n    many.\n:type n: int\n:param unit: Of what: any noun.\n:returns: A total.\n:rtype: int",  # noqa: E501
    "windows": "Count.\r\n\r\nArgs:\r\n\tn: How many.\r\n\tunit: Of what: any noun.\r\n",
}


def make_tool_with_docstring(text):
    def count_items(n: int, unit: str): ...

    count_items.__doc__ = text
    return Tool(execute=count_items)


@pytest.mark.parametrize("style", STYLES)
def test_parse_docstring_each_style_extracts_parameter_descriptions(style):
    tool = make_tool_with_docstring(STYLES[style])
    assert tool.description == "Count."
    assert [node["description"] for node in tool.input_schema["properties"].values()] == [
        "How many.",
        "Of what: any noun.",
    ]


def test_parse_docstring_text_after_parameters_stays_in_description():
    tool = make_tool_with_docstring(
        "Count.\n\nArgs:\n    n: How many.\n\nNever call this twice.\n\nNote:\n    It is slow."
    )
    assert tool.description == "Count.\n\nNever call this twice.\n\nNote:\n    It is slow."


def test_parse_docstring_heading_without_entries_stays_in_description():
    text = "Returns the count.\n\nReturns:\nwhatever is left over."
    assert make_tool_with_docstring(text).description == text
    assert make_tool_with_docstring(None).description == ""

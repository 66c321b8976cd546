from toolwire import ToolCall


def create_call(code):
    return ToolCall("1", "run_code", {"code": code})


def dispatch_code(tools, code, **options):
    return tools.dispatch_calls([create_call(code)], **options)


def run_code(tools, code, **options):
    return dispatch_code(tools, code, **options).results[0]


async def arun_code(tools, code, **options):
    return (await tools.adispatch_calls([create_call(code)], **options)).results[0]
